# The defaults of the chart at commit b2fcd4d.
image:
  repository: localhost/claimkeeper
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
replicas: 2
namespaces: []
shard: ""
dryRun: false
workers: 8
logFormat: json
protectVolumes: true
recovery:
  enabled: true
  maxLost: 10
  nodeTopologyKeys: []
cleanup:
  enabled: true
  maxKept: 10Ti
migration:
  enabled: true
  imagePullSecrets: []
usage:
  source: kubelet
  interval: 30s
  kubelet:
    caConfigMap: ""
    insecureTLS: false
  prometheus:
    url: ""
    tokenSecret: ""
    caConfigMap: ""
    headers: {}
    headersSecret: ""
    matchers: []
webhook:
  enabled: true
  port: 9443
  certManager:
    enabled: false
    issuerRef: {}
crds:
  enabled: true
uninstallCheck:
  enabled: true
podDisruptionBudget:
  enabled: true
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []
affinity: {}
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
    enabled: false
    labels: {}
    runbookUrl: ""
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
