image:
  # Where you have pushed the image.
  repository: localhost/claimkeeper
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One does the work, and all serve admission.
replicas: 2

# Only these namespaces, with rights in these alone. Empty for all.
namespaces: []
# Only the namespaces labelled claimkeeper.io/shard with this value. Every further install needs one.
shard: ""
# Log what would be done. The operator then has read rights only, and no admission.
dryRun: false
# Obey these autoscalers' annotations where no policy applies: pvc-autoresizer, volume-autoscaler.
# The second acts on EVERY claim that it is not told to ignore.
readAnnotations: []
workers: 8
# text or json.
logFormat: json

# For EKS with an overlay network, whose API server reaches no other pods. Each replica then needs a node of its own,
# on which webhook.port and httpPort are free.
hostNetwork: false
# For probes, metrics and usage.
httpPort: 8080
# The right to delete pods and claims even with the features that need it turned off. With the admission plugin
# OwnerReferencesPermissionEnforcement a rewrite takes it, to remove owner references. On OpenShift it is always given.
ownerReferencesEnforced: false

# The right to patch PersistentVolumes, to make them Retain during a rewrite. Without it, the template of a
# set with whenScaled: Delete is not rewritten. Recovery, clean-up and migration bring that right too.
protectVolumes: true

recovery:
  # Looking for lost volumes. It adds rights on nodes and volumes, and to delete claims and pods.
  enabled: true
  # While more managed claims than this are lost at once, none is replaced.
  maxLost: 10
  # The labels by which your storage drivers name one node. Empty for those of the common ones.
  nodeTopologyKeys: []

cleanup:
  # Deleting and pooling unused claims. It adds rights on nodes and volumes, to list workloads and to delete claims.
  enabled: true
  # The most that one namespace may keep outside its quota, in idle and set-aside volumes.
  maxKept: 10Ti

migration:
  # Migrations and offline growth. It adds rights on volumes, to create and delete claims and pods, and to read logs.
  enabled: true
  # How many migrations run at once. The others wait for their turn.
  maxAtOnce: 4
  # Movers run from the operator's image, in the namespace of the set. These name Secrets there.
  imagePullSecrets: []

hooks:
  # Running the hooks that policies name. It adds the rights to create Jobs and to read logs.
  enabled: true

snapshots:
  # Taking and pruning the snapshots that policies ask for. It adds rights on VolumeSnapshots and VolumeGroupSnapshots,
  # and does no harm on a cluster that has neither.
  enabled: true

usage:
  # Where the usage of managed claims comes from. Each source gets its own rights and no others:
  #   kubelet     get on nodes/stats
  #   api-proxy   get on nodes/proxy, which also allows running commands in every container
  #   prometheus  none
  #   none        none, and neither autoscaling nor NearlyFull
  source: kubelet
  interval: 30s
  kubelet:
    # A ConfigMap whose ca.crt signs the kubelets' certificates. Empty for the cluster's CA.
    caConfigMap: ""
    # For self-signed kubelets. Whoever can pose as a kubelet then gets the operator's token.
    insecureTLS: false
  prometheus:
    url: ""
    # A Secret whose key token is sent as a bearer token.
    tokenSecret: ""
    # A ConfigMap whose ca.crt signs the server's certificate. Empty for the public CAs.
    caConfigMap: ""
    # Such as X-Scope-OrgID: prod.
    headers: {}
    # A Secret whose key headers has further ones, a "Name: value" on each line.
    headersSecret: ""
    # Such as cluster=prod, for a server that has the series of several clusters.
    matchers: []

webhook:
  # Without it, a deploy that changes a claim template fails as it always did. Policies still work.
  enabled: true
  # A private GKE cluster needs 10250.
  port: 9443
  certManager:
    # By default each replica makes a certificate of its own.
    enabled: false
    # Empty for a self-signed Issuer. The issuer must supply ca.crt.
    issuerRef: {}

crds:
  # The CRDs and the anchor policy: upgraded with the chart, and kept when it is uninstalled. Turn it off for every install but one.
  enabled: true

uninstallCheck:
  # A hook that refuses helm uninstall while an operation is open.
  enabled: true

podDisruptionBudget:
  enabled: true

# The requests cover 10,000 claims on 1,000 nodes. For 100,000 claims, request 600m and 192Mi; the limit is enough for
# those too. See docs/performance.md.
resources:
  requests: {cpu: 40m, memory: 64Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []
affinity: {}
# Empty spreads the replicas over nodes where that is possible.
topologySpreadConstraints: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}

monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  rules:
    # They select the job that the ServiceMonitor sets, so turn that on too.
    enabled: false
    labels: {}
    # Where you publish docs/alerts.md, for the alerts to link to.
    runbookUrl: ""
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
