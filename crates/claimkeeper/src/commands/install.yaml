---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: claimkeeper
  namespace: "stand-in-namespace"
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: claimkeeper
      app.kubernetes.io/instance: "claimkeeper"
      app.kubernetes.io/component: operator
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: claimkeeper
  namespace: "stand-in-namespace"
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: claimkeeper
  name: volumepolicies.claimkeeper.io
spec:
  group: claimkeeper.io
  names:
    categories:
    - claimkeeper
    kind: VolumePolicy
    listKind: VolumePolicyList
    plural: volumepolicies
    shortNames:
    - vpol
    singular: volumepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.sets
      name: Sets
      type: integer
    - jsonPath: .status.claims
      name: Claims
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.priority
      name: Priority
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Opts StatefulSets and standalone claims of its namespace in to
          Claimkeeper, and says what their claims should be.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which sets and claims the policy governs, and how.
            properties:
              claimSelector:
                description: Selects standalone claims, which no set has made, by
                  their own labels; {} is every one.
                properties:
                  matchExpressions:
                    description: Requirements that a claim's labels must meet.
                    items:
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: How it is tested.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a claim must have.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              claims:
                description: What the claims should be. Each follows the first entry
                  whose template, selector and storageClassName all match it.
                items:
                  properties:
                    annotations:
                      additionalProperties:
                        maxLength: 4096
                        type: string
                      description: Annotations for the claims, over the template's.
                      maxProperties: 32
                      type: object
                      x-kubernetes-validations:
                      - message: a key is a name with an optional prefix, such as
                          example.com/backup
                        rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$'))
                    autoscale:
                      description: Grows the claims before they fill, and keeps the
                        replicas level. The template is left alone.
                      properties:
                        above:
                          default: 80%
                          description: A claim grows when it uses more than this of
                            its bytes or inodes.
                          pattern: ^[1-9][0-9]?%$
                          type: string
                        cooldown:
                          default: 10m
                          description: The least time between two steps of one claim.
                          maxLength: 32
                          pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                          type: string
                        max:
                          description: The size that the autoscaler never passes.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: write a size of at least 1Mi with a Kubernetes
                              unit, such as 1Ti
                            rule: isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi'))
                              && quantity(self).isLessThan(quantity('1Ei'))
                        maxStepsPerDay:
                          description: The most steps of one claim in any 24 hours,
                            for a provider that limits changes to a disk.
                          format: int32
                          maximum: 24
                          minimum: 1
                          type: integer
                        minStep:
                          default: 1Gi
                          description: The least that it grows by.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: write a size of at least 1Mi with a Kubernetes
                              unit, such as 1Gi
                            rule: isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi'))
                              && quantity(self).isLessThan(quantity('1Ei'))
                        step:
                          default: 25%
                          description: How much it grows by, as a percentage or a
                            size. The new size is rounded up to a whole GiB.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: write a percentage or a size of at least 1Mi
                              with a Kubernetes unit, such as 25% or 10Gi
                            rule: self.matches('^[1-9][0-9]{0,2}%$') || isQuantity(self)
                              && !quantity(self).isLessThan(quantity('1Mi')) && quantity(self).isLessThan(quantity('1Ei'))
                      required:
                      - max
                      type: object
                    labels:
                      additionalProperties:
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                        type: string
                      description: Labels for the claims, over the template's.
                      maxProperties: 32
                      type: object
                      x-kubernetes-validations:
                      - message: a key is a name with an optional prefix, such as
                          example.com/backup
                        rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$'))
                    level:
                      default: false
                      description: Grows each replica's claim to the size of the largest,
                        as autoscale does too.
                      type: boolean
                    levelBy:
                      description: A label. The claims of a namespace that follow
                        this entry and have the same value of it grow to the size
                        of the largest.
                      maxLength: 317
                      pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                    offlineExpansion:
                      default: Never
                      description: Restart holds one pod at a time down, for a driver
                        that grows only detached disks.
                      enum:
                      - Never
                      - Restart
                      type: string
                    selector:
                      description: Only the claims with these labels.
                      properties:
                        matchExpressions:
                          description: Requirements that a claim's labels must meet.
                          items:
                            properties:
                              key:
                                description: The label.
                                type: string
                              operator:
                                description: How it is tested.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values, and Exists and DoesNotExist
                                take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                                && size(self.values) > 0)
                          maxItems: 32
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that a claim must have.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    size:
                      description: A floor for the claims, such as 200Gi. The template
                        is left alone.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: write a size of at least 1Mi with a Kubernetes unit,
                          such as 200Gi
                        rule: isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi'))
                          && quantity(self).isLessThan(quantity('1Ei'))
                    storageClassName:
                      description: Only the claims of this class. It moves none.
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    template:
                      description: The name of a claim template. "*", or none, is
                        any claim, standalone ones included.
                      maxLength: 253
                      pattern: ^(\*|[a-z0-9]([a-z0-9.-]*[a-z0-9])?)$
                      type: string
                    volumeAttributesClassName:
                      description: The attributes class of the claims, in place of
                        the template's.
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: autoscale.max must not be below size
                    rule: '!has(self.size) || !has(self.autoscale) || !isQuantity(self.size)
                      || !isQuantity(self.autoscale.max) || !quantity(self.autoscale.max).isLessThan(quantity(self.size))'
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: a template may be named only once, unless the entries have
                    a selector or a storageClassName
                  rule: self.all(a, !has(a.template) || has(a.selector) || has(a.storageClassName)
                    || self.exists_one(b, has(b.template) && a.template == b.template
                    && !has(b.selector) && !has(b.storageClassName)))
                - message: the first match wins, so "*" must come last, as must an
                    entry with no matcher
                  rule: 'size(self.filter(a, (!has(a.template) || a.template == ''*'')
                    && !has(a.selector) && !has(a.storageClassName))) <= (size(self)
                    > 0 && (!has(self[size(self) - 1].template) || self[size(self)
                    - 1].template == ''*'') && !has(self[size(self) - 1].selector)
                    && !has(self[size(self) - 1].storageClassName) ? 1 : 0)'
              disruption:
                description: When and in what order a running pod may be stopped,
                  and what is run around that.
                properties:
                  hooks:
                    description: Each names a suspended CronJob in the set's namespace
                      that is labelled claimkeeper.io/hook=true.
                    properties:
                      afterSnapshot:
                        description: Runs once the snapshot is cut, and whenever beforeSnapshot
                          has run.
                        maxLength: 52
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      afterStart:
                        description: Runs once the replica is Ready again, after a
                          failure too, and must pass before the next replica's turn.
                        maxLength: 52
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      beforeReplace:
                        description: Runs before a replica is given an empty volume.
                        maxLength: 52
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      beforeSnapshot:
                        description: Runs once before a snapshot is cut, if a pod
                          runs on its claims.
                        maxLength: 52
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      beforeStop:
                        description: Follows check.
                        maxLength: 52
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      check:
                        description: Must pass before a running pod is stopped, and
                          is tried again until it does.
                        maxLength: 52
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      timeout:
                        default: 10m
                        description: How long the Job of a hook may take.
                        maxLength: 32
                        pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                        type: string
                        x-kubernetes-validations:
                        - message: write a timeout of at least 1s
                          rule: self.matches('[1-9][0-9]*[smhd]($|[0-9])')
                    type: object
                  last:
                    description: The pods that go last, by their labels as they are
                      before each turn.
                    properties:
                      matchExpressions:
                        description: Requirements that a pod's labels must meet.
                        items:
                          properties:
                            key:
                              description: The label.
                              type: string
                            operator:
                              description: How it is tested.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and Exists and DoesNotExist
                              take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                              && size(self.values) > 0)
                        maxItems: 32
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that a pod must have.
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                  windows:
                    description: A running pod stops only within one of these. With
                      none, at any time.
                    items:
                      properties:
                        days:
                          description: The days on which it opens. By default all.
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        duration:
                          description: How long it stays open, from 1m to 7d. It may
                            cross midnight.
                          maxLength: 32
                          pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                          type: string
                          x-kubernetes-validations:
                          - message: write a duration from 1m to 7d, such as 4h
                            rule: 'self.contains(''d'') ? self.matches(''^([1-6]d[0-9hms]*|7d)$'')
                              : duration(self) >= duration(''1m'') && duration(self)
                              <= duration(''168h'')'
                        start:
                          description: The local time at which it opens, such as "02:00".
                          maxLength: 5
                          type: string
                          x-kubernetes-validations:
                          - message: write a time from "00:00" to "23:59"
                            rule: self.matches('^([01]?[0-9]|2[0-3]):[0-5][0-9]$')
                        timeZone:
                          description: An IANA name, such as Europe/Berlin. By default
                            UTC.
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: write an IANA time zone, such as Europe/Berlin
                              or UTC
                            rule: self.matches('^[A-Za-z][A-Za-z0-9_+-]*(/[A-Za-z0-9_+-]+){0,2}$')
                      required:
                      - start
                      - duration
                      type: object
                    maxItems: 16
                    type: array
                type: object
              dryRun:
                default: false
                description: Reports what would be done, and changes neither sets
                  nor claims.
                type: boolean
              metadata:
                default: {}
                description: Which keys of the claim templates existing claims follow.
                properties:
                  annotations:
                    default:
                    - '*'
                    description: Patterns of annotation keys. * stands for any text.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  labels:
                    default:
                    - '*'
                    description: Patterns of label keys. * stands for any text.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                type: object
              paused:
                default: false
                description: Starts no new work on these sets and claims. An operation
                  that is open is finished.
                type: boolean
              priority:
                default: 0
                description: Of the policies of one kind that select an object, the
                  highest wins. A tie holds up template rewrites.
                format: int32
                type: integer
              recovery:
                default: {}
                description: What happens to a replica whose volume is lost.
                properties:
                  after:
                    default: 5m
                    description: How long the volume or its node has to return.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                    type: string
                  minReadyPeers:
                    description: How many other replicas must be Ready. By default,
                      more than half of all replicas.
                    format: int32
                    minimum: 1
                    type: integer
                  mode:
                    default: Manual
                    description: Manual reports the loss and waits for claimkeeper
                      recover. Automatic gives the replica an empty volume.
                    enum:
                    - Manual
                    - Automatic
                    type: string
                type: object
              selector:
                description: Selects sets by their own labels; {} is every set. With
                  statefulSets, a set must match both.
                properties:
                  matchExpressions:
                    description: Requirements that a set's labels must meet.
                    items:
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: How it is tested.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a set must have.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              setAsideFor:
                default: 7d
                description: How long a volume that is taken out of use is kept, or
                  Forever.
                maxLength: 32
                pattern: ^(Forever|([0-9]{1,9}(ms|s|m|h|d))+)$
                type: string
              settle:
                default: 2m
                description: How long the other replicas must have been Ready before
                  one is disrupted.
                maxLength: 32
                pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                type: string
              snapshots:
                description: When snapshots are taken, and how long they are kept.
                properties:
                  before:
                    description: The steps that wait for a ready snapshot. Delete
                      is the clean-up of an unused claim.
                    items:
                      enum:
                      - Delete
                      - Migrate
                      - Restore
                      type: string
                    maxItems: 3
                    type: array
                  className:
                    description: The VolumeSnapshotClass. By default the driver's
                      default class.
                    maxLength: 253
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                  keep:
                    description: A snapshot beyond either limit is pruned, unless
                      it is the newest good one or a person's. With neither, none
                      is.
                    properties:
                      count:
                        description: How many whole, ready snapshots of the schedule
                          are kept.
                        maximum: 10000
                        minimum: 1
                        type: integer
                      for:
                        description: How long the snapshots of the schedule and of
                          before are kept.
                        maxLength: 32
                        pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                        type: string
                    type: object
                  schedule:
                    description: As in a CronJob, such as "0 3 * * *". A run that
                      was missed is made up once.
                    maxLength: 128
                    type: string
                    x-kubernetes-validations:
                    - message: write five fields, such as "0 3 * * *", or a word such
                        as @daily; a time zone goes in timeZone
                      rule: self.matches('^ *(@[a-z]+|([0-9A-Za-z*?,/#-]+ +){4}[0-9A-Za-z*?,/#-]+)
                        *$')
                  timeZone:
                    description: That of the schedule, an IANA name such as Europe/Berlin.
                      By default UTC.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write an IANA time zone, such as Europe/Berlin or UTC
                      rule: self.matches('^[A-Za-z][A-Za-z0-9_+-]*(/[A-Za-z0-9_+-]+){0,2}$')
                  timeout:
                    default: 1h
                    description: How long a snapshot may take to become ready before
                      it is deleted, and a restore to get its volumes.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                    type: string
                    x-kubernetes-validations:
                    - message: write a timeout of at least 1s
                      rule: self.matches('[1-9][0-9]*[smhd]($|[0-9])')
                type: object
              statefulSets:
                description: Selects sets by name. * stands for any text.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9*.-]+$
                  type: string
                maxItems: 256
                minItems: 1
                type: array
              templates:
                description: Consent to deploys that add, remove or rename claim templates,
                  which restart the pods. It also covers undoing such a change.
                properties:
                  add:
                    description: The templates that may be added. * stands for any
                      text.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9*.-]+$
                      type: string
                    maxItems: 16
                    type: array
                  remove:
                    description: The templates that may be removed. Their claims are
                      kept. * stands for any text.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9*.-]+$
                      type: string
                    maxItems: 16
                    type: array
                  rename:
                    additionalProperties:
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    description: From a template's old name to its new one. Each replica
                      keeps its volume.
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: each key is the whole old name of a template
                      rule: self.all(old, old.matches('^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$'))
                type: object
              unused:
                default:
                  action: Keep
                description: What becomes of the claims that a set leaves behind.
                properties:
                  action:
                    default: Keep
                    description: Delete removes the claim and sets its volume aside.
                      Pool keeps the volume for the next claim.
                    enum:
                    - Keep
                    - Delete
                    - Pool
                    type: string
                  after:
                    description: How long a claim must have been unused. By default
                      24h, and 0s for Pool.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                    type: string
                  pool:
                    description: The pool that the volumes go to.
                    properties:
                      maxIdle:
                        description: A volume that has been idle for this long is
                          evicted.
                        maxLength: 32
                        pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                        type: string
                      maxVolumes:
                        description: Idle volumes are evicted while the pool has more
                          than this, those in use included.
                        format: int32
                        minimum: 0
                        type: integer
                      name:
                        description: Policies of one namespace that give the same
                          name share a pool. By default the policy's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      scheduleTimeout:
                        default: 2m
                        description: How long a pod may be unschedulable on a reused
                          volume before it gets a fresh one.
                        maxLength: 32
                        pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                        type: string
                      scope:
                        default: Namespace
                        description: Who gets an idle volume and its data. StorageClass
                          is any claim of that class, in any namespace.
                        enum:
                        - Namespace
                        - StorageClass
                        type: string
                    type: object
                  templates:
                    description: The claim templates that this applies to. Required
                      for Pool; for Delete the default is all.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  when:
                    default:
                    - SetDeleted
                    description: Which claims count. ScaledDown never applies to a
                      set with no replicas.
                    items:
                      enum:
                      - SetDeleted
                      - ScaledDown
                      - TemplateRemoved
                      type: string
                    maxItems: 3
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                type: object
                x-kubernetes-validations:
                - message: action Pool hands data to other replicas, so name the disposable
                    claim templates in templates
                  rule: self.action != 'Pool' || has(self.templates)
                - message: pool applies only to action Pool
                  rule: self.action == 'Pool' || !has(self.pool)
              warnAbove:
                default: 90%
                description: A claim that uses more than this of its bytes or inodes
                  is NearlyFull. 100% turns that off.
                pattern: ^([1-9][0-9]?|100)%$
                type: string
            type: object
            x-kubernetes-validations:
            - message: 'give selector or statefulSets, or claimSelector; selector:
                {} is every set in the namespace'
              rule: has(self.selector) || has(self.statefulSets) || has(self.claimSelector)
          status:
            default:
              observedGeneration: -1
            description: How the selected sets and claims stand.
            properties:
              claims:
                description: How many claims it governs, those of its sets included.
                type: integer
              conditions:
                description: Ready is True when nothing is outstanding, and Progressing
                  while work is under way.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The object that is worst off and why.
                      type: string
                    observedGeneration:
                      description: The generation that it is about.
                      format: int64
                      type: integer
                    reason:
                      description: A stable reason.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      type: string
                    type:
                      description: Ready or Progressing.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                type: integer
              sets:
                description: How many sets the policy governs.
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: claimkeeper
  name: clustervolumepolicies.claimkeeper.io
spec:
  group: claimkeeper.io
  names:
    categories:
    - claimkeeper
    kind: ClusterVolumePolicy
    listKind: ClusterVolumePolicyList
    plural: clustervolumepolicies
    shortNames:
    - cvpol
    singular: clustervolumepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.sets
      name: Sets
      type: integer
    - jsonPath: .status.claims
      name: Claims
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.priority
      name: Priority
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A VolumePolicy for every namespace that it selects. Any VolumePolicy
          that selects an object beats it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which sets and claims the policy governs, and how.
            properties:
              claimSelector:
                description: Selects standalone claims, which no set has made, by
                  their own labels; {} is every one.
                properties:
                  matchExpressions:
                    description: Requirements that a claim's labels must meet.
                    items:
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: How it is tested.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a claim must have.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              claims:
                description: What the claims should be. Each follows the first entry
                  whose template, selector and storageClassName all match it.
                items:
                  properties:
                    annotations:
                      additionalProperties:
                        maxLength: 4096
                        type: string
                      description: Annotations for the claims, over the template's.
                      maxProperties: 32
                      type: object
                      x-kubernetes-validations:
                      - message: a key is a name with an optional prefix, such as
                          example.com/backup
                        rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$'))
                    autoscale:
                      description: Grows the claims before they fill, and keeps the
                        replicas level. The template is left alone.
                      properties:
                        above:
                          default: 80%
                          description: A claim grows when it uses more than this of
                            its bytes or inodes.
                          pattern: ^[1-9][0-9]?%$
                          type: string
                        cooldown:
                          default: 10m
                          description: The least time between two steps of one claim.
                          maxLength: 32
                          pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                          type: string
                        max:
                          description: The size that the autoscaler never passes.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: write a size of at least 1Mi with a Kubernetes
                              unit, such as 1Ti
                            rule: isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi'))
                              && quantity(self).isLessThan(quantity('1Ei'))
                        maxStepsPerDay:
                          description: The most steps of one claim in any 24 hours,
                            for a provider that limits changes to a disk.
                          format: int32
                          maximum: 24
                          minimum: 1
                          type: integer
                        minStep:
                          default: 1Gi
                          description: The least that it grows by.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: write a size of at least 1Mi with a Kubernetes
                              unit, such as 1Gi
                            rule: isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi'))
                              && quantity(self).isLessThan(quantity('1Ei'))
                        step:
                          default: 25%
                          description: How much it grows by, as a percentage or a
                            size. The new size is rounded up to a whole GiB.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: write a percentage or a size of at least 1Mi
                              with a Kubernetes unit, such as 25% or 10Gi
                            rule: self.matches('^[1-9][0-9]{0,2}%$') || isQuantity(self)
                              && !quantity(self).isLessThan(quantity('1Mi')) && quantity(self).isLessThan(quantity('1Ei'))
                      required:
                      - max
                      type: object
                    labels:
                      additionalProperties:
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                        type: string
                      description: Labels for the claims, over the template's.
                      maxProperties: 32
                      type: object
                      x-kubernetes-validations:
                      - message: a key is a name with an optional prefix, such as
                          example.com/backup
                        rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$'))
                    level:
                      default: false
                      description: Grows each replica's claim to the size of the largest,
                        as autoscale does too.
                      type: boolean
                    levelBy:
                      description: A label. The claims of a namespace that follow
                        this entry and have the same value of it grow to the size
                        of the largest.
                      maxLength: 317
                      pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                    offlineExpansion:
                      default: Never
                      description: Restart holds one pod at a time down, for a driver
                        that grows only detached disks.
                      enum:
                      - Never
                      - Restart
                      type: string
                    selector:
                      description: Only the claims with these labels.
                      properties:
                        matchExpressions:
                          description: Requirements that a claim's labels must meet.
                          items:
                            properties:
                              key:
                                description: The label.
                                type: string
                              operator:
                                description: How it is tested.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values, and Exists and DoesNotExist
                                take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                                && size(self.values) > 0)
                          maxItems: 32
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that a claim must have.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    size:
                      description: A floor for the claims, such as 200Gi. The template
                        is left alone.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: write a size of at least 1Mi with a Kubernetes unit,
                          such as 200Gi
                        rule: isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi'))
                          && quantity(self).isLessThan(quantity('1Ei'))
                    storageClassName:
                      description: Only the claims of this class. It moves none.
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    template:
                      description: The name of a claim template. "*", or none, is
                        any claim, standalone ones included.
                      maxLength: 253
                      pattern: ^(\*|[a-z0-9]([a-z0-9.-]*[a-z0-9])?)$
                      type: string
                    volumeAttributesClassName:
                      description: The attributes class of the claims, in place of
                        the template's.
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: autoscale.max must not be below size
                    rule: '!has(self.size) || !has(self.autoscale) || !isQuantity(self.size)
                      || !isQuantity(self.autoscale.max) || !quantity(self.autoscale.max).isLessThan(quantity(self.size))'
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: a template may be named only once, unless the entries have
                    a selector or a storageClassName
                  rule: self.all(a, !has(a.template) || has(a.selector) || has(a.storageClassName)
                    || self.exists_one(b, has(b.template) && a.template == b.template
                    && !has(b.selector) && !has(b.storageClassName)))
                - message: the first match wins, so "*" must come last, as must an
                    entry with no matcher
                  rule: 'size(self.filter(a, (!has(a.template) || a.template == ''*'')
                    && !has(a.selector) && !has(a.storageClassName))) <= (size(self)
                    > 0 && (!has(self[size(self) - 1].template) || self[size(self)
                    - 1].template == ''*'') && !has(self[size(self) - 1].selector)
                    && !has(self[size(self) - 1].storageClassName) ? 1 : 0)'
              disruption:
                description: When and in what order a running pod may be stopped,
                  and what is run around that.
                properties:
                  hooks:
                    description: Each names a suspended CronJob in the set's namespace
                      that is labelled claimkeeper.io/hook=true.
                    properties:
                      afterSnapshot:
                        description: Runs once the snapshot is cut, and whenever beforeSnapshot
                          has run.
                        maxLength: 52
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      afterStart:
                        description: Runs once the replica is Ready again, after a
                          failure too, and must pass before the next replica's turn.
                        maxLength: 52
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      beforeReplace:
                        description: Runs before a replica is given an empty volume.
                        maxLength: 52
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      beforeSnapshot:
                        description: Runs once before a snapshot is cut, if a pod
                          runs on its claims.
                        maxLength: 52
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      beforeStop:
                        description: Follows check.
                        maxLength: 52
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      check:
                        description: Must pass before a running pod is stopped, and
                          is tried again until it does.
                        maxLength: 52
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      timeout:
                        default: 10m
                        description: How long the Job of a hook may take.
                        maxLength: 32
                        pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                        type: string
                        x-kubernetes-validations:
                        - message: write a timeout of at least 1s
                          rule: self.matches('[1-9][0-9]*[smhd]($|[0-9])')
                    type: object
                  last:
                    description: The pods that go last, by their labels as they are
                      before each turn.
                    properties:
                      matchExpressions:
                        description: Requirements that a pod's labels must meet.
                        items:
                          properties:
                            key:
                              description: The label.
                              type: string
                            operator:
                              description: How it is tested.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and Exists and DoesNotExist
                              take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                              && size(self.values) > 0)
                        maxItems: 32
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that a pod must have.
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                  windows:
                    description: A running pod stops only within one of these. With
                      none, at any time.
                    items:
                      properties:
                        days:
                          description: The days on which it opens. By default all.
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        duration:
                          description: How long it stays open, from 1m to 7d. It may
                            cross midnight.
                          maxLength: 32
                          pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                          type: string
                          x-kubernetes-validations:
                          - message: write a duration from 1m to 7d, such as 4h
                            rule: 'self.contains(''d'') ? self.matches(''^([1-6]d[0-9hms]*|7d)$'')
                              : duration(self) >= duration(''1m'') && duration(self)
                              <= duration(''168h'')'
                        start:
                          description: The local time at which it opens, such as "02:00".
                          maxLength: 5
                          type: string
                          x-kubernetes-validations:
                          - message: write a time from "00:00" to "23:59"
                            rule: self.matches('^([01]?[0-9]|2[0-3]):[0-5][0-9]$')
                        timeZone:
                          description: An IANA name, such as Europe/Berlin. By default
                            UTC.
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: write an IANA time zone, such as Europe/Berlin
                              or UTC
                            rule: self.matches('^[A-Za-z][A-Za-z0-9_+-]*(/[A-Za-z0-9_+-]+){0,2}$')
                      required:
                      - start
                      - duration
                      type: object
                    maxItems: 16
                    type: array
                type: object
              dryRun:
                default: false
                description: Reports what would be done, and changes neither sets
                  nor claims.
                type: boolean
              metadata:
                default: {}
                description: Which keys of the claim templates existing claims follow.
                properties:
                  annotations:
                    default:
                    - '*'
                    description: Patterns of annotation keys. * stands for any text.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  labels:
                    default:
                    - '*'
                    description: Patterns of label keys. * stands for any text.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                type: object
              namespaceSelector:
                description: Only in a ClusterVolumePolicy, which needs it. Selects
                  namespaces by their labels; {} is every one.
                properties:
                  matchExpressions:
                    description: Requirements that a namespace's labels must meet.
                    items:
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: How it is tested.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a namespace must have.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              paused:
                default: false
                description: Starts no new work on these sets and claims. An operation
                  that is open is finished.
                type: boolean
              priority:
                default: 0
                description: Of the policies of one kind that select an object, the
                  highest wins. A tie holds up template rewrites.
                format: int32
                type: integer
              recovery:
                default: {}
                description: What happens to a replica whose volume is lost.
                properties:
                  after:
                    default: 5m
                    description: How long the volume or its node has to return.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                    type: string
                  minReadyPeers:
                    description: How many other replicas must be Ready. By default,
                      more than half of all replicas.
                    format: int32
                    minimum: 1
                    type: integer
                  mode:
                    default: Manual
                    description: Manual reports the loss and waits for claimkeeper
                      recover. Automatic gives the replica an empty volume.
                    enum:
                    - Manual
                    - Automatic
                    type: string
                type: object
              selector:
                description: Selects sets by their own labels; {} is every set. With
                  statefulSets, a set must match both.
                properties:
                  matchExpressions:
                    description: Requirements that a set's labels must meet.
                    items:
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: How it is tested.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a set must have.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              setAsideFor:
                default: 7d
                description: How long a volume that is taken out of use is kept, or
                  Forever.
                maxLength: 32
                pattern: ^(Forever|([0-9]{1,9}(ms|s|m|h|d))+)$
                type: string
              settle:
                default: 2m
                description: How long the other replicas must have been Ready before
                  one is disrupted.
                maxLength: 32
                pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                type: string
              snapshots:
                description: When snapshots are taken, and how long they are kept.
                properties:
                  before:
                    description: The steps that wait for a ready snapshot. Delete
                      is the clean-up of an unused claim.
                    items:
                      enum:
                      - Delete
                      - Migrate
                      - Restore
                      type: string
                    maxItems: 3
                    type: array
                  className:
                    description: The VolumeSnapshotClass. By default the driver's
                      default class.
                    maxLength: 253
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                  keep:
                    description: A snapshot beyond either limit is pruned, unless
                      it is the newest good one or a person's. With neither, none
                      is.
                    properties:
                      count:
                        description: How many whole, ready snapshots of the schedule
                          are kept.
                        maximum: 10000
                        minimum: 1
                        type: integer
                      for:
                        description: How long the snapshots of the schedule and of
                          before are kept.
                        maxLength: 32
                        pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                        type: string
                    type: object
                  schedule:
                    description: As in a CronJob, such as "0 3 * * *". A run that
                      was missed is made up once.
                    maxLength: 128
                    type: string
                    x-kubernetes-validations:
                    - message: write five fields, such as "0 3 * * *", or a word such
                        as @daily; a time zone goes in timeZone
                      rule: self.matches('^ *(@[a-z]+|([0-9A-Za-z*?,/#-]+ +){4}[0-9A-Za-z*?,/#-]+)
                        *$')
                  timeZone:
                    description: That of the schedule, an IANA name such as Europe/Berlin.
                      By default UTC.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write an IANA time zone, such as Europe/Berlin or UTC
                      rule: self.matches('^[A-Za-z][A-Za-z0-9_+-]*(/[A-Za-z0-9_+-]+){0,2}$')
                  timeout:
                    default: 1h
                    description: How long a snapshot may take to become ready before
                      it is deleted, and a restore to get its volumes.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                    type: string
                    x-kubernetes-validations:
                    - message: write a timeout of at least 1s
                      rule: self.matches('[1-9][0-9]*[smhd]($|[0-9])')
                type: object
              statefulSets:
                description: Selects sets by name. * stands for any text.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9*.-]+$
                  type: string
                maxItems: 256
                minItems: 1
                type: array
              templates:
                description: Consent to deploys that add, remove or rename claim templates,
                  which restart the pods. It also covers undoing such a change.
                properties:
                  add:
                    description: The templates that may be added. * stands for any
                      text.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9*.-]+$
                      type: string
                    maxItems: 16
                    type: array
                  remove:
                    description: The templates that may be removed. Their claims are
                      kept. * stands for any text.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9*.-]+$
                      type: string
                    maxItems: 16
                    type: array
                  rename:
                    additionalProperties:
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    description: From a template's old name to its new one. Each replica
                      keeps its volume.
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: each key is the whole old name of a template
                      rule: self.all(old, old.matches('^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$'))
                type: object
              unused:
                default:
                  action: Keep
                description: What becomes of the claims that a set leaves behind.
                properties:
                  action:
                    default: Keep
                    description: Delete removes the claim and sets its volume aside.
                      Pool keeps the volume for the next claim.
                    enum:
                    - Keep
                    - Delete
                    - Pool
                    type: string
                  after:
                    description: How long a claim must have been unused. By default
                      24h, and 0s for Pool.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                    type: string
                  pool:
                    description: The pool that the volumes go to.
                    properties:
                      maxIdle:
                        description: A volume that has been idle for this long is
                          evicted.
                        maxLength: 32
                        pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                        type: string
                      maxVolumes:
                        description: Idle volumes are evicted while the pool has more
                          than this, those in use included.
                        format: int32
                        minimum: 0
                        type: integer
                      name:
                        description: Policies of one namespace that give the same
                          name share a pool. By default the policy's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      scheduleTimeout:
                        default: 2m
                        description: How long a pod may be unschedulable on a reused
                          volume before it gets a fresh one.
                        maxLength: 32
                        pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                        type: string
                      scope:
                        default: Namespace
                        description: Who gets an idle volume and its data. StorageClass
                          is any claim of that class, in any namespace.
                        enum:
                        - Namespace
                        - StorageClass
                        type: string
                    type: object
                  templates:
                    description: The claim templates that this applies to. Required
                      for Pool; for Delete the default is all.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  when:
                    default:
                    - SetDeleted
                    description: Which claims count. ScaledDown never applies to a
                      set with no replicas.
                    items:
                      enum:
                      - SetDeleted
                      - ScaledDown
                      - TemplateRemoved
                      type: string
                    maxItems: 3
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                type: object
                x-kubernetes-validations:
                - message: action Pool hands data to other replicas, so name the disposable
                    claim templates in templates
                  rule: self.action != 'Pool' || has(self.templates)
                - message: pool applies only to action Pool
                  rule: self.action == 'Pool' || !has(self.pool)
              warnAbove:
                default: 90%
                description: A claim that uses more than this of its bytes or inodes
                  is NearlyFull. 100% turns that off.
                pattern: ^([1-9][0-9]?|100)%$
                type: string
            required:
            - namespaceSelector
            type: object
            x-kubernetes-validations:
            - message: 'give selector or statefulSets, or claimSelector; selector:
                {} is every set in the namespace'
              rule: has(self.selector) || has(self.statefulSets) || has(self.claimSelector)
          status:
            default:
              observedGeneration: -1
            description: How the selected sets and claims stand.
            properties:
              claims:
                description: How many claims it governs, those of its sets included.
                type: integer
              conditions:
                description: Ready is True when nothing is outstanding, and Progressing
                  while work is under way.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The object that is worst off and why.
                      type: string
                    observedGeneration:
                      description: The generation that it is about.
                      format: int64
                      type: integer
                    reason:
                      description: A stable reason.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      type: string
                    type:
                      description: Ready or Progressing.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                type: integer
              operators:
                description: 'Only in a ClusterVolumePolicy: how it stands in each
                  operator''s namespaces. The other fields sum these up.'
                items:
                  properties:
                    claims:
                      description: How many claims it governs there.
                      type: integer
                    message:
                      description: That object, and why.
                      type: string
                    name:
                      description: The operator's name, which has that of its shard.
                      type: string
                    observedGeneration:
                      description: The generation that it is about.
                      type: integer
                    progressing:
                      description: Whether work is under way there.
                      type: boolean
                    reason:
                      description: The reason of the object that is worst off, unless
                        all are Ready.
                      type: string
                    sets:
                      description: How many sets the policy governs there.
                      type: integer
                    usageFailure:
                      description: Why usage cannot be read there.
                      type: string
                  type: object
                type: array
              sets:
                description: How many sets the policy governs.
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: claimkeeper
  name: volumemigrations.claimkeeper.io
spec:
  group: claimkeeper.io
  names:
    categories:
    - claimkeeper
    kind: VolumeMigration
    listKind: VolumeMigrationList
    plural: volumemigrations
    shortNames:
    - vmig
    singular: volumemigration
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.statefulSet
      name: Set
      type: string
    - jsonPath: .spec.claim
      name: Claim
      priority: 1
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.moved
      name: Moved
      type: string
    - jsonPath: .status.progress.secondsLeft
      name: Seconds left
      type: integer
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One request to give the claims of a StatefulSet, or one standalone
          claim, other volumes by copying, one replica at a time.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to move. Only settle, pauseAfter, firstPass, bandwidth
              and timeouts can change, from the next replica on, and ignoreWindow
              and skipHooks, which can be set at once.
            properties:
              awayFrom:
                additionalProperties:
                  maxLength: 63
                  type: string
                description: Moves the claims that can be used only on the nodes with
                  all of these labels, over the network.
                maxProperties: 8
                minProperties: 1
                type: object
              bandwidth:
                description: The most that a copy over the network sends in a second.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: write a size of at least 1Mi with a Kubernetes unit, such
                    as 50Mi
                  rule: isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi'))
                    && quantity(self).isLessThan(quantity('1Ei'))
              campaign:
                description: Ties it to the other migrations of this campaign, in
                  any namespace. No two copy from one node at once.
                properties:
                  maxFailures:
                    default: 1
                    description: Once this many have failed, those that have not begun
                      are aborted.
                    format: int32
                    minimum: 1
                    type: integer
                  name:
                    description: The campaign's name.
                    maxLength: 63
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              claim:
                description: In place of statefulSet, a standalone claim that has
                  opted in. All of its pods are down for the last pass.
                maxLength: 229
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                type: string
              firstPass:
                default: Auto
                description: Auto copies beside the running pod first, unless the
                  driver refuses that second mount. Never copies only while the pod
                  is down.
                enum:
                - Auto
                - Never
                type: string
              ignoreWindow:
                description: Stops pods outside the policy's windows too.
                type: boolean
              pauseAfter:
                description: Pauses once this many replicas have moved.
                format: int32
                minimum: 1
                type: integer
              settle:
                description: How long the other replicas must have been Ready before
                  one is stopped. By default the policy's.
                maxLength: 32
                pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                type: string
              shrink:
                default: false
                description: Makes the claims that are larger than their template
                  smaller.
                type: boolean
              size:
                description: Changes the template to this size first, and lets claims
                  get smaller.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: write a size of at least 1Mi with a Kubernetes unit, such
                    as 200Gi
                  rule: isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi'))
                    && quantity(self).isLessThan(quantity('1Ei'))
              skipHooks:
                description: Runs none of the policy's hooks.
                type: boolean
              statefulSet:
                description: The name of a set in this namespace that has opted in.
                maxLength: 253
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                type: string
              storageClassName:
                description: Changes the template to this class first.
                maxLength: 253
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                type: string
              template:
                description: The claim template. Required when the set has several.
                maxLength: 253
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                type: string
              timeouts:
                default: {}
                description: The deadlines of each replica's phases. Past one, the
                  replica goes back and the migration fails.
                properties:
                  copy:
                    default: 24h
                    description: The copy beside the running pod.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                    type: string
                  lastPass:
                    default: 2h
                    description: The last pass, with the replica down.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                    type: string
                  step:
                    default: 10m
                    description: Each other step, such as the start of a mover or
                      the stop or start of a pod.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                    type: string
                  turn:
                    default: 1h
                    description: The wait for peers, budgets, a rollout, a check or
                      another operation, beyond settle. A wait for a window does not
                      count.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(ms|s|m|h|d))+$
                    type: string
                type: object
              to:
                additionalProperties:
                  maxLength: 63
                  type: string
                description: The labels of the nodes that they may move to. With no
                  awayFrom, it moves the claims that cannot be used on any of those.
                maxProperties: 8
                minProperties: 1
                type: object
            type: object
            x-kubernetes-validations:
            - message: name either a statefulSet or a claim
              rule: has(self.statefulSet) != has(self.claim)
            - message: a claim has no template; to make it smaller, give a size
              rule: '!has(self.claim) || (!has(self.template) && !self.shrink)'
            - message: with awayFrom or to, each claim keeps its size and class; change
                those in another VolumeMigration
              rule: '!(has(self.awayFrom) || has(self.to)) || !(has(self.template)
                || has(self.size) || has(self.storageClassName) || self.shrink)'
            - message: claim cannot change; create another VolumeMigration
              rule: has(self.claim) == has(oldSelf.claim) && (!has(self.claim) ||
                self.claim == oldSelf.claim)
            - message: awayFrom cannot change; create another VolumeMigration
              rule: has(self.awayFrom) == has(oldSelf.awayFrom) && (!has(self.awayFrom)
                || self.awayFrom == oldSelf.awayFrom)
            - message: to cannot change; create another VolumeMigration
              rule: has(self.to) == has(oldSelf.to) && (!has(self.to) || self.to ==
                oldSelf.to)
            - message: statefulSet cannot change; create another VolumeMigration
              rule: has(self.statefulSet) == has(oldSelf.statefulSet) && (!has(self.statefulSet)
                || self.statefulSet == oldSelf.statefulSet)
            - message: template cannot change; create another VolumeMigration
              rule: has(self.template) == has(oldSelf.template) && (!has(self.template)
                || self.template == oldSelf.template)
            - message: size cannot change; create another VolumeMigration
              rule: has(self.size) == has(oldSelf.size) && (!has(self.size) || self.size
                == oldSelf.size)
            - message: storageClassName cannot change; create another VolumeMigration
              rule: has(self.storageClassName) == has(oldSelf.storageClassName) &&
                (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)
            - message: shrink cannot change; create another VolumeMigration
              rule: has(self.shrink) == has(oldSelf.shrink) && (!has(self.shrink)
                || self.shrink == oldSelf.shrink)
          status:
            default:
              observedGeneration: -1
            description: How far it has come.
            properties:
              conditions:
                description: Ready is True once it has succeeded or been rolled back,
                  and Progressing while work is under way.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: What it is doing, or why not.
                      type: string
                    observedGeneration:
                      description: The generation that it is about.
                      format: int64
                      type: integer
                    reason:
                      description: A stable reason.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      type: string
                    type:
                      description: Ready or Progressing.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              handled:
                description: The values of the annotations that have been acted on.
                properties:
                  abort:
                    description: That of claimkeeper.io/abort.
                    type: string
                  rollback:
                    description: That of claimkeeper.io/rollback.
                    type: string
                type: object
              message:
                description: What it is doing or why not.
                type: string
              moved:
                description: How many replicas are on new volumes and of how many.
                type: string
              next:
                description: What a person can do.
                type: string
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                type: integer
              phase:
                description: Pending, Running, Paused, Succeeded, Failed, Aborted,
                  RollingBack or RolledBack.
                type: string
              progress:
                description: The pass that is running.
                properties:
                  bytes:
                    description: Done so far.
                    format: int64
                    type: integer
                  bytesPerSecond:
                    description: The rate.
                    format: int64
                    type: integer
                  secondsLeft:
                    description: At that rate.
                    format: int64
                    type: integer
                  totalBytes:
                    description: To be done in all.
                    format: int64
                    type: integer
                type: object
              reason:
                description: A stable reason.
                type: string
              replicas:
                description: Those that have been measured or moved.
                items:
                  properties:
                    measured:
                      description: What its filesystem held at the start.
                      properties:
                        bytes:
                          description: Its bytes.
                          properties:
                            free:
                              description: Left for the workload.
                              format: int64
                              type: integer
                            used:
                              description: In use.
                              format: int64
                              type: integer
                          type: object
                        inodes:
                          description: Its inodes.
                          properties:
                            free:
                              description: Left for the workload.
                              format: int64
                              type: integer
                            used:
                              description: In use.
                              format: int64
                              type: integer
                          type: object
                      type: object
                    oldVolume:
                      description: The volume that it had before it moved.
                      type: string
                    ordinal:
                      description: Its ordinal.
                      type: integer
                    otherOldVolumes:
                      description: Those of its other claims, which moved in the same
                        stop.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    rolledBack:
                      description: Whether it is on that volume again.
                      type: boolean
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              reversed:
                description: Whether a rollback has begun.
                type: boolean
              since:
                description: When it began to do that or to wait for it.
                format: date-time
                type: string
              target:
                description: The template that the claims are brought to, from the
                  first copy on.
                properties:
                  size:
                    description: Its size.
                    type: string
                  storageClassName:
                    description: Its class.
                    type: string
                  template:
                    description: Its name.
                    type: string
                type: object
              until:
                description: When the window that it waits for opens.
                format: date-time
                type: string
              waitingSince:
                description: Since when it has waited to begin a replica.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimkeeper:cluster
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
rules:
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [claimkeeper.io], resources: [clustervolumepolicies], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, volumeattributesclasses], verbs: [list]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list]}
  - {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotclasses], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/stats], verbs: [get]}
  - {apiGroups: [claimkeeper.io], resources: [clustervolumepolicies/status], verbs: [patch]}
  # Seeing whether Flux would delete a standalone claim that has grown.
  - {apiGroups: [kustomize.toolkit.fluxcd.io], resources: [kustomizations], verbs: [get]}
  - {apiGroups: [admissionregistration.k8s.io], resourceNames: [claimkeeper], resources: [validatingadmissionpolicies], verbs: [get, list, watch]}
  - {apiGroups: [admissionregistration.k8s.io], resourceNames: [claimkeeper], resources: [validatingadmissionpolicybindings], verbs: [get, list, watch, update]}
  - apiGroups: [admissionregistration.k8s.io]
    resourceNames: [claimkeeper.hold]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get, list, watch]
  - {apiGroups: [admissionregistration.k8s.io], resourceNames: [claimkeeper], resources: [mutatingwebhookconfigurations], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimkeeper:workloads
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
rules:
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [resourcequotas, limitranges, events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [claimkeeper.io], resources: [volumepolicies], verbs: [list, watch]}
  - {apiGroups: [claimkeeper.io], resources: [volumemigrations], verbs: [get, list, watch]}
  # Seeing that nothing names a claim.
  - {apiGroups: [""], resources: [pods], verbs: [watch]}
  - {apiGroups: [""], resources: [replicationcontrollers, podtemplates], verbs: [list]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, replicasets, daemonsets], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch]}
  # Taking and pruning snapshots, and labelling the members of a group.
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [create, patch, delete]}
  - {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshots], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [patch]}
  # Removing the entry of a finished resize, which would keep the next one from starting (kubernetes#131402).
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [claimkeeper.io], resources: [volumepolicies/status, volumemigrations/status], verbs: [patch]}
  # Rewriting a template: its journal, the set, and what the set owns.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, update, delete]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [patch, delete, create]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  # With OwnerReferencesPermissionEnforcement, changing an object's owner references takes the right to delete it.
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [delete]}
  # Removing or replacing a claim.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [delete, create]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # Running movers, and reading their progress.
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Ending the back-off of a ReplicaSet whose pods were held, by an annotation.
  - {apiGroups: [apps], resources: [replicasets], verbs: [get, patch]}
  # Marking a migration, so that a copy of it from a backup starts nothing.
  - {apiGroups: [claimkeeper.io], resources: [volumemigrations], verbs: [patch]}
  # Running hooks, and showing why one failed.
  - {apiGroups: [batch], resources: [cronjobs], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # A pod is deleted, and not evicted, only when its node is gone.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  # Seeing that the dataSource of a new claim exists.
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: claimkeeper:cluster
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "claimkeeper:cluster"}
subjects:
  - {kind: ServiceAccount, name: claimkeeper, namespace: "stand-in-namespace"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: claimkeeper:workloads
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "claimkeeper:workloads"}
subjects:
  - {kind: ServiceAccount, name: claimkeeper, namespace: "stand-in-namespace"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: claimkeeper:home
  namespace: "stand-in-namespace"
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [claimkeeper], verbs: [get, update]}
  # Only ever as dry runs, which show whether admission is in force.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: claimkeeper:home
  namespace: "stand-in-namespace"
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "claimkeeper:home"}
subjects:
  - {kind: ServiceAccount, name: claimkeeper, namespace: "stand-in-namespace"}
---
apiVersion: v1
kind: Service
metadata:
  name: claimkeeper-metrics
  namespace: "stand-in-namespace"
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
    app.kubernetes.io/component: metrics
spec:
  selector:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
    app.kubernetes.io/component: operator
  ports:
    - {name: http, port: 8080, targetPort: http, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: claimkeeper
  namespace: "stand-in-namespace"
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
spec:
  selector:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
    app.kubernetes.io/component: operator
  ports:
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: claimkeeper-startup
  namespace: "stand-in-namespace"
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
spec:
  # A pod is Ready only once the API server has reached the webhook, so that probe needs a way in of its own.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
    app.kubernetes.io/component: operator
  ports:
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: claimkeeper
  namespace: "stand-in-namespace"
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: claimkeeper
      app.kubernetes.io/instance: "claimkeeper"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/instance: claimkeeper
        app.kubernetes.io/name: claimkeeper
    spec:
      serviceAccountName: claimkeeper
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      # Service links would be variables named CLAIMKEEPER_*, as the flags' own are.
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: claimkeeper
              app.kubernetes.io/instance: "claimkeeper"
              app.kubernetes.io/component: operator
      # The pause below, and the 25 s that the operator gives a rewrite that has begun.
      terminationGracePeriodSeconds: 35
      containers:
        - name: operator
          image: "stand-in:image"
          imagePullPolicy: IfNotPresent
          resources: {"limits":{"memory":"256Mi"},"requests":{"cpu":"40m","memory":"64Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - operator
            - --workers=8
            - --log-format=json
            - --http-addr=:8080
            - --recovery=true
            - --max-lost=10
            - --cleanup=true
            - --max-kept=10Ti
            - --hooks=true
            - --snapshots=true
            - --migration=true
            - "--mover-image=stand-in:image"
            - --max-migrations=4
            - --mover-pull-policy=IfNotPresent
            - --usage-source=kubelet
            - --usage-interval=30s
            - --webhook-service=claimkeeper
            - --webhook-addr=:9443
          env:
            # One heap for both threads, and large buffers outside it, so that the memory of a list is given back.
            - {name: GLIBC_TUNABLES, value: "glibc.malloc.arena_max=1:glibc.malloc.mmap_threshold=65536"}
          ports:
            # The first, since the command line reaches it through the API server with no port named.
            - {name: http, containerPort: 8080, protocol: TCP}
            - {name: webhook, containerPort: 9443, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          lifecycle:
            # So that the API server has stopped sending reviews here before the process goes.
            preStop: {sleep: {seconds: 3}}
---
# The operator fills in the webhooks, along with its certificates.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: claimkeeper
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: claimkeeper
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: 'request.resource.resource == ''persistentvolumeclaims'' ? (has(object.metadata.annotations)
      && ''claimkeeper.io/member'' in object.metadata.annotations ? object.metadata.annotations[''claimkeeper.io/member'']
      : '''') != '''' && (has(object.metadata.annotations) && ''claimkeeper.io/member''
      in object.metadata.annotations ? object.metadata.annotations[''claimkeeper.io/member'']
      : '''') != (has(oldObject.metadata.annotations) && ''claimkeeper.io/member'' in
      oldObject.metadata.annotations ? oldObject.metadata.annotations[''claimkeeper.io/member'']
      : '''') : request.resource.resource in [''volumepolicies'', ''clustervolumepolicies'']
      || request.resource.resource == ''volumemigrations'' || (has(object.metadata.name)
      && (object.metadata.name.startsWith(''claimkeeper-journal-'') || object.metadata.name
      == ''claimkeeper-guard-probe''))'
    name: ours
  - expression: 'oldObject == null || request.resource.resource == ''persistentvolumeclaims''
      || (has(object.data) ? object.data : {}) != (has(oldObject.data) ? oldObject.data
      : {}) || (has(object.spec) ? object.spec : {}) != (has(oldObject.spec) ? oldObject.spec
      : {}) || (request.resource.resource == ''volumemigrations'' && (has(object.metadata.annotations)
      ? object.metadata.annotations : {}) != (has(oldObject.metadata.annotations) ?
      oldObject.metadata.annotations : {}))'
    name: content
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - configmaps
      scope: '*'
    - apiGroups:
      - claimkeeper.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - volumepolicies
      scope: '*'
    - apiGroups:
      - claimkeeper.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - clustervolumepolicies
      scope: '*'
    - apiGroups:
      - claimkeeper.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - volumemigrations
      scope: '*'
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - persistentvolumeclaims
      scope: '*'
  validations:
  - expression: '!(object.metadata.name == ''claimkeeper-guard-probe'')'
    message: Claimkeeper's admission is in force
    reason: Forbidden
  - expression: '!(true) || authorizer.group('''').resource(''persistentvolumeclaims'').namespace(has(request.namespace)
      ? request.namespace : '''').check(''patch'').allowed()'
    message: Claimkeeper acts on this object, so its writer must be allowed to patch
      persistentvolumeclaims here
    reason: Forbidden
  - expression: '!(request.resource.resource in [''volumepolicies'', ''clustervolumepolicies'']
      || request.resource.resource == ''volumemigrations'' || (has(object.data) && (''transfer.json''
      in object.data || ''restore.json'' in object.data || ''held'' in object.data ||
      ''heldClaims'' in object.data)) || (request.resource.resource in [''volumepolicies'',
      ''clustervolumepolicies''] ? has(object.spec.templates) : has(object.data) &&
      ''remount.json'' in object.data)) || authorizer.group(''apps'').resource(''statefulsets'').namespace(has(request.namespace)
      ? request.namespace : '''').check(''patch'').allowed()'
    message: Claimkeeper acts on this object, so its writer must be allowed to patch
      statefulsets here
    reason: Forbidden
  - expression: '!(!(request.resource.resource in [''volumepolicies'', ''clustervolumepolicies''])
      && has(object.data) && ''statefulset.json'' in object.data) || authorizer.group(''apps'').resource(''statefulsets'').namespace(has(request.namespace)
      ? request.namespace : '''').name(object.metadata.name.substring(20)).check(''patch'').allowed()'
    message: Claimkeeper acts on this object, so its writer must be allowed to patch
      statefulsets here
    reason: Forbidden
  - expression: '!(!(request.resource.resource in [''volumepolicies'', ''clustervolumepolicies''])
      && has(object.data) && ''statefulset.json'' in object.data) || authorizer.group(''apps'').resource(''statefulsets'').namespace(has(request.namespace)
      ? request.namespace : '''').name(object.metadata.name.substring(20)).check(''delete'').allowed()'
    message: Claimkeeper acts on this object, so its writer must be allowed to delete
      statefulsets here
    reason: Forbidden
  - expression: '!(!(request.resource.resource in [''volumepolicies'', ''clustervolumepolicies''])
      && has(object.data) && ''statefulset.json'' in object.data) || authorizer.group(''apps'').resource(''statefulsets'').namespace(has(request.namespace)
      ? request.namespace : '''').check(''create'').allowed()'
    message: Claimkeeper acts on this object, so its writer must be allowed to create
      statefulsets here
    reason: Forbidden
  - expression: '!(request.resource.resource == ''persistentvolumeclaims'' || (request.resource.resource
      in [''volumepolicies'', ''clustervolumepolicies''] && has(object.spec.unused)
      && object.spec.unused.action != ''Keep'') || (request.resource.resource in [''volumepolicies'',
      ''clustervolumepolicies''] ? has(object.spec.recovery) && object.spec.recovery.mode
      == ''Automatic'' : has(object.data) && ''recovery.json'' in object.data) || request.resource.resource
      == ''volumemigrations'' || (has(object.data) && (''transfer.json'' in object.data
      || ''restore.json'' in object.data || ''held'' in object.data || ''heldClaims''
      in object.data)) || (request.resource.resource in [''volumepolicies'', ''clustervolumepolicies'']
      ? has(object.spec.templates) : has(object.data) && ''remount.json'' in object.data))
      || authorizer.group('''').resource(''persistentvolumeclaims'').namespace(has(request.namespace)
      ? request.namespace : '''').check(''delete'').allowed()'
    message: Claimkeeper acts on this object, so its writer must be allowed to delete
      persistentvolumeclaims here
    reason: Forbidden
  - expression: '!((request.resource.resource in [''volumepolicies'', ''clustervolumepolicies'']
      ? has(object.spec.recovery) && object.spec.recovery.mode == ''Automatic'' : has(object.data)
      && ''recovery.json'' in object.data) || request.resource.resource == ''volumemigrations''
      || (has(object.data) && (''transfer.json'' in object.data || ''restore.json''
      in object.data || ''held'' in object.data || ''heldClaims'' in object.data)) ||
      (request.resource.resource in [''volumepolicies'', ''clustervolumepolicies'']
      && has(object.spec.claims) && object.spec.claims.exists(c, has(c.offlineExpansion)
      && c.offlineExpansion == ''Restart'')) || (request.resource.resource in [''volumepolicies'',
      ''clustervolumepolicies''] ? has(object.spec.templates) : has(object.data) &&
      ''remount.json'' in object.data)) || authorizer.group('''').resource(''pods'').namespace(has(request.namespace)
      ? request.namespace : '''').check(''delete'').allowed()'
    message: Claimkeeper acts on this object, so its writer must be allowed to delete
      pods here
    reason: Forbidden
  - expression: '!(request.resource.resource == ''volumemigrations'' || (has(object.data)
      && (''transfer.json'' in object.data || ''restore.json'' in object.data || ''held''
      in object.data || ''heldClaims'' in object.data))) || authorizer.group('''').resource(''pods'').namespace(has(request.namespace)
      ? request.namespace : '''').check(''create'').allowed()'
    message: Claimkeeper acts on this object, so its writer must be allowed to create
      pods here
    reason: Forbidden
  - expression: '!(request.resource.resource == ''volumemigrations'' || (has(object.data)
      && (''transfer.json'' in object.data || ''restore.json'' in object.data || ''held''
      in object.data || ''heldClaims'' in object.data))) || authorizer.group('''').resource(''persistentvolumeclaims'').namespace(has(request.namespace)
      ? request.namespace : '''').check(''create'').allowed()'
    message: Claimkeeper acts on this object, so its writer must be allowed to create
      persistentvolumeclaims here
    reason: Forbidden
  - expression: '!(request.resource.resource in [''volumepolicies'', ''clustervolumepolicies'']
      ? has(object.spec.disruption) && has(object.spec.disruption.hooks) && (has(object.spec.disruption.hooks.check)
      || has(object.spec.disruption.hooks.beforeStop) || has(object.spec.disruption.hooks.beforeReplace)
      || has(object.spec.disruption.hooks.afterStart) || has(object.spec.disruption.hooks.beforeSnapshot)
      || has(object.spec.disruption.hooks.afterSnapshot)) : has(object.data) && ''hooks.json''
      in object.data) || authorizer.group(''batch'').resource(''jobs'').namespace(has(request.namespace)
      ? request.namespace : '''').check(''create'').allowed()'
    message: Claimkeeper acts on this object, so its writer must be allowed to create
      jobs here
    reason: Forbidden
  - expression: '!(request.resource.resource in [''volumepolicies'', ''clustervolumepolicies'']
      ? has(object.spec.snapshots) : has(object.data) && ''snapshot.json'' in object.data)
      || authorizer.group(''snapshot.storage.k8s.io'').resource(''volumesnapshots'').namespace(has(request.namespace)
      ? request.namespace : '''').check(''create'').allowed()'
    message: Claimkeeper acts on this object, so its writer must be allowed to create
      volumesnapshots here
    reason: Forbidden
  - expression: '!(request.resource.resource in [''volumepolicies'', ''clustervolumepolicies'']
      ? has(object.spec.snapshots) : has(object.data) && ''snapshot.json'' in object.data)
      || authorizer.group(''snapshot.storage.k8s.io'').resource(''volumesnapshots'').namespace(has(request.namespace)
      ? request.namespace : '''').check(''delete'').allowed()'
    message: Claimkeeper acts on this object, so its writer must be allowed to delete
      volumesnapshots here
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: claimkeeper.hold
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - pods
      scope: '*'
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - persistentvolumeclaims
      scope: '*'
  paramKind:
    apiVersion: v1
    kind: ConfigMap
  validations:
  - expression: size(variables.named) == 0 || (has(object.metadata.labels) && 'claimkeeper.io/transfer'
      in object.metadata.labels && authorizer.group('').resource('configmaps').namespace(request.namespace).name(params.metadata.name).check('update').allowed())
    messageExpression: '''claim '' + variables.named[0] + '' is held by Claimkeeper
      while its volume changes; see: claimkeeper explain pvc/'' + variables.named[0]'
    reason: Forbidden
  variables:
  - expression: 'params.metadata.name.startsWith(''claimkeeper-journal-'') ? (has(params.data)
      && ''held'' in params.data ? [params.data.held] : []) + (has(params.data) && ''heldClaims''
      in params.data ? params.data.heldClaims.split('' '') : []) : []'
    name: held
  - expression: 'variables.held.filter(claim, request.resource.resource == ''pods''
      ? has(object.spec.volumes) && object.spec.volumes.exists(v, has(v.persistentVolumeClaim)
      && v.persistentVolumeClaim.claimName == claim) : has(object.metadata.name) &&
      object.metadata.name == claim)'
    name: named
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: claimkeeper
  name: claimkeeper.anchor
spec:
  failurePolicy: Ignore
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - claimkeeper.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      resources:
      - nothing
      scope: '*'
  paramKind:
    apiVersion: v1
    kind: ConfigMap
  validations:
  - expression: "true"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: claimkeeper
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
spec:
  policyName: claimkeeper
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: claimkeeper.hold
  labels:
    app.kubernetes.io/name: claimkeeper
    app.kubernetes.io/instance: "claimkeeper"
spec:
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions:
      - key: claimkeeper.io/journal
        operator: In
        values:
        - transfer
        - rewrite
        - remount
        - restore
  policyName: claimkeeper.hold
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: claimkeeper
  name: claimkeeper.anchor
spec:
  paramRef:
    name: claimkeeper.anchor
    parameterNotFoundAction: Allow
  policyName: claimkeeper.anchor
  validationActions:
  - Audit
