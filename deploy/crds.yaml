---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/managed-by: testrig
  name: tests.testrig.dev
spec:
  group: testrig.dev
  names:
    categories:
    - testrig
    kind: Test
    plural: tests
    singular: test
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.verdict
      name: Verdict
      type: string
    - jsonPath: .status.attempts
      name: Attempts
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .status.progress
      name: Progress
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: An agent that gives a verdict.
        properties:
          spec:
            description: An agent that gives a verdict.
            properties:
              agent:
                description: What to run, and how.
                properties:
                  args:
                    description: >-
                      Arguments for the script, the command or the image's entrypoint. Takes
                      templates.
                    items:
                      type: string
                    type: array
                  capabilities:
                    description: Linux capabilities to add to the container.
                    items:
                      type: string
                    type: array
                  command:
                    description: A program and its first arguments. Takes templates.
                    items:
                      type: string
                    type: array
                  configuration:
                    description: Open content, handed to the agent as JSON. Takes templates.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  create:
                    description: Shell text that creates a Resource.
                    type: string
                  destroy:
                    description: >-
                      Shell text that destroys a Resource, even a half-made one. It must be safe to
                      run twice.
                    type: string
                  diagnose:
                    description: >-
                      Shell text that collects evidence of a Resource, when its create or a test that
                      needed it has failed.
                    type: string
                  env:
                    additionalProperties:
                      type: string
                    description: Environment variables. Takes templates.
                    type: object
                  files:
                    description: >-
                      Files, folders and globs, relative to the manifest, that the step needs. Only
                      for `testrig run`.
                    items:
                      type: string
                    type: array
                  gracePeriod:
                    description: The time between that signal and KILL; 30s by default.
                    pattern: ^([0-9.]+|([0-9.]+(d|h|ms|m|s) *)+)$
                    x-kubernetes-int-or-string: true
                  image:
                    description: >-
                      The container image. With no script, `command` or `uses`, its entrypoint runs.
                      Takes templates.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` by default, and `Always` for `:latest` or no tag."
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  keepRunning:
                    description: Keeps the pod alive after the verdict, until the run is deleted.
                    type: boolean
                  limits:
                    additionalProperties:
                      pattern: ^[0-9.]+([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$|\$\{
                      x-kubernetes-int-or-string: true
                    description: The container's resource limits.
                    type: object
                  name:
                    description: A label for display.
                    type: string
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that the pod's node must have.
                    type: object
                  path:
                    description: >-
                      Folders to put before the step's `PATH`, relative to the manifest. Takes
                      templates.
                    items:
                      type: string
                    type: array
                  podTemplate:
                    description: "`metadata` and `spec` to merge into the pod. The step's container is named `agent`."
                    properties:
                      metadata:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      spec:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                  privileged:
                    description: Runs the container privileged.
                    type: boolean
                  pullSecret:
                    description: The Secret that holds the image's registry credentials.
                    type: string
                  requests:
                    additionalProperties:
                      pattern: ^[0-9.]+([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$|\$\{
                      x-kubernetes-int-or-string: true
                    description: The container's resource requests.
                    type: object
                  script:
                    description: The shell text of a Test or a service.
                    type: string
                  secretEnv:
                    additionalProperties:
                      type: string
                    description: From a variable's name to the `ROLE/KEY` of a secret that is its value.
                    type: object
                  secrets:
                    additionalProperties:
                      type: string
                    description: From a role that the agent defines to the name of a Secret.
                    type: object
                  serviceAccountName:
                    description: The pod's ServiceAccount. Without one the pod gets no API token.
                    type: string
                  shell:
                    description: "What runs shell text: `sh` (the default; with `-e`), `bash` (with `-eo pipefail`), or a list such as [python3]."
                    x-kubernetes-preserve-unknown-fields: true
                  stopSignal:
                    description: The signal that asks the process to end; TERM by default.
                    enum:
                    - TERM
                    - INT
                    - QUIT
                    - HUP
                    - USR1
                    - USR2
                    - SIGTERM
                    - SIGINT
                    - SIGQUIT
                    - SIGHUP
                    - SIGUSR1
                    - SIGUSR2
                    type: string
                  timeout:
                    description: How long the process may run, such as `90s` or `1h30m`. No limit by default.
                    pattern: ^([0-9.]+|([0-9.]+(d|h|ms|m|s) *)+)$
                    x-kubernetes-int-or-string: true
                  tolerations:
                    description: The pod's tolerations.
                    items:
                      description: As in Kubernetes.
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                  uses:
                    description: The name of a built-in agent.
                    type: string
                  workingDir:
                    description: Where the step starts, relative to where it otherwise would. Takes templates.
                    type: string
                type: object
                x-kubernetes-validations:
                - message: args is immutable; delete the object and apply it again
                  rule: "has(self.args) ? has(oldSelf.args) && self.args == oldSelf.args : !has(oldSelf.args)"
                - message: capabilities is immutable; delete the object and apply it again
                  rule: "has(self.capabilities) ? has(oldSelf.capabilities) && self.capabilities == oldSelf.capabilities : !has(oldSelf.capabilities)"
                - message: command is immutable; delete the object and apply it again
                  rule: "has(self.command) ? has(oldSelf.command) && self.command == oldSelf.command : !has(oldSelf.command)"
                - message: configuration is immutable; delete the object and apply it again
                  rule: "has(self.configuration) ? has(oldSelf.configuration) && self.configuration == oldSelf.configuration : !has(oldSelf.configuration)"
                - message: create is immutable; delete the object and apply it again
                  rule: "has(self.create) ? has(oldSelf.create) && self.create == oldSelf.create : !has(oldSelf.create)"
                - message: destroy is immutable; delete the object and apply it again
                  rule: "has(self.destroy) ? has(oldSelf.destroy) && self.destroy == oldSelf.destroy : !has(oldSelf.destroy)"
                - message: diagnose is immutable; delete the object and apply it again
                  rule: "has(self.diagnose) ? has(oldSelf.diagnose) && self.diagnose == oldSelf.diagnose : !has(oldSelf.diagnose)"
                - message: env is immutable; delete the object and apply it again
                  rule: "has(self.env) ? has(oldSelf.env) && self.env == oldSelf.env : !has(oldSelf.env)"
                - message: files is immutable; delete the object and apply it again
                  rule: "has(self.files) ? has(oldSelf.files) && self.files == oldSelf.files : !has(oldSelf.files)"
                - message: gracePeriod is immutable; delete the object and apply it again
                  rule: "has(self.gracePeriod) ? has(oldSelf.gracePeriod) && self.gracePeriod == oldSelf.gracePeriod : !has(oldSelf.gracePeriod)"
                - message: image is immutable; delete the object and apply it again
                  rule: "has(self.image) ? has(oldSelf.image) && self.image == oldSelf.image : !has(oldSelf.image)"
                - message: imagePullPolicy is immutable; delete the object and apply it again
                  rule: "has(self.imagePullPolicy) ? has(oldSelf.imagePullPolicy) && self.imagePullPolicy == oldSelf.imagePullPolicy : !has(oldSelf.imagePullPolicy)"
                - message: limits is immutable; delete the object and apply it again
                  rule: "has(self.limits) ? has(oldSelf.limits) && self.limits == oldSelf.limits : !has(oldSelf.limits)"
                - message: name is immutable; delete the object and apply it again
                  rule: "has(self.name) ? has(oldSelf.name) && self.name == oldSelf.name : !has(oldSelf.name)"
                - message: nodeSelector is immutable; delete the object and apply it again
                  rule: "has(self.nodeSelector) ? has(oldSelf.nodeSelector) && self.nodeSelector == oldSelf.nodeSelector : !has(oldSelf.nodeSelector)"
                - message: path is immutable; delete the object and apply it again
                  rule: "has(self.path) ? has(oldSelf.path) && self.path == oldSelf.path : !has(oldSelf.path)"
                - message: podTemplate is immutable; delete the object and apply it again
                  rule: "has(self.podTemplate) ? has(oldSelf.podTemplate) && self.podTemplate == oldSelf.podTemplate : !has(oldSelf.podTemplate)"
                - message: privileged is immutable; delete the object and apply it again
                  rule: "has(self.privileged) ? has(oldSelf.privileged) && self.privileged == oldSelf.privileged : !has(oldSelf.privileged)"
                - message: pullSecret is immutable; delete the object and apply it again
                  rule: "has(self.pullSecret) ? has(oldSelf.pullSecret) && self.pullSecret == oldSelf.pullSecret : !has(oldSelf.pullSecret)"
                - message: requests is immutable; delete the object and apply it again
                  rule: "has(self.requests) ? has(oldSelf.requests) && self.requests == oldSelf.requests : !has(oldSelf.requests)"
                - message: script is immutable; delete the object and apply it again
                  rule: "has(self.script) ? has(oldSelf.script) && self.script == oldSelf.script : !has(oldSelf.script)"
                - message: secretEnv is immutable; delete the object and apply it again
                  rule: "has(self.secretEnv) ? has(oldSelf.secretEnv) && self.secretEnv == oldSelf.secretEnv : !has(oldSelf.secretEnv)"
                - message: secrets is immutable; delete the object and apply it again
                  rule: "has(self.secrets) ? has(oldSelf.secrets) && self.secrets == oldSelf.secrets : !has(oldSelf.secrets)"
                - message: serviceAccountName is immutable; delete the object and apply it again
                  rule: "has(self.serviceAccountName) ? has(oldSelf.serviceAccountName) && self.serviceAccountName == oldSelf.serviceAccountName : !has(oldSelf.serviceAccountName)"
                - message: stopSignal is immutable; delete the object and apply it again
                  rule: "has(self.stopSignal) ? has(oldSelf.stopSignal) && self.stopSignal == oldSelf.stopSignal : !has(oldSelf.stopSignal)"
                - message: timeout is immutable; delete the object and apply it again
                  rule: "has(self.timeout) ? has(oldSelf.timeout) && self.timeout == oldSelf.timeout : !has(oldSelf.timeout)"
                - message: tolerations is immutable; delete the object and apply it again
                  rule: "has(self.tolerations) ? has(oldSelf.tolerations) && self.tolerations == oldSelf.tolerations : !has(oldSelf.tolerations)"
                - message: uses is immutable; delete the object and apply it again
                  rule: "has(self.uses) ? has(oldSelf.uses) && self.uses == oldSelf.uses : !has(oldSelf.uses)"
                - message: workingDir is immutable; delete the object and apply it again
                  rule: "has(self.workingDir) ? has(oldSelf.workingDir) && self.workingDir == oldSelf.workingDir : !has(oldSelf.workingDir)"
              artifactsFrom:
                description: >-
                  Tests and Resources whose artifacts it finds in `$TESTRIG_INPUTS/NAME`. It
                  depends on them.
                items:
                  type: string
                type: array
              dependsOn:
                description: Tests that must pass first. If one does not, this one is skipped.
                items:
                  type: string
                type: array
              expect:
                additionalProperties:
                  type: string
                description: >-
                  From an output's key to an expression that its value must meet, such as `>=
                  400`.
                type: object
              gang:
                description: Makes it several copies that start together, and pass only if all do.
                properties:
                  size:
                    description: >-
                      How many copies there are. Each gets `TESTRIG_RANK`, `TESTRIG_SIZE` and
                      `TESTRIG_PEERS`.
                    minimum: 1
                    type: integer
                  spread:
                    description: Puts each on a node of its own.
                    type: boolean
                required:
                - size
                type: object
              instance:
                description: What testrig has expanded it from. Written by testrig.
                properties:
                  matrix:
                    description: Its value on each axis, in the axes' order.
                    items:
                      description: An instance's value on one axis.
                      properties:
                        axis:
                          type: string
                        value:
                          description: As it was spelled, or the `name` of a map.
                          type: string
                      required:
                      - axis
                      - value
                      type: object
                    type: array
                  maxParallel:
                    description: The most instances of its manifest that run or exist at once.
                    minimum: 1
                    type: integer
                  node:
                    description: The node that it must run on.
                    type: string
                  of:
                    description: The name in the manifest.
                    type: string
                  shard:
                    description: Which part of a test it is.
                    properties:
                      count:
                        minimum: 0
                        type: integer
                      files:
                        description: Its share of what `split` matches.
                        items:
                          type: string
                        type: array
                      index:
                        description: From 0.
                        minimum: 0
                        type: integer
                      of:
                        description: The name that all the shards have together.
                        type: string
                    required:
                    - count
                    - index
                    - of
                    type: object
                  unmatched:
                    description: >-
                      The selector of `nodes`, if it matched no node. The instance then stands for
                      none.
                    type: string
                required:
                - of
                type: object
              knownFailure:
                description: A failure that is expected. It makes the test `skipped`, and is shown apart.
                properties:
                  cases:
                    description: >-
                      The names of the cases that may fail, with `*` and `?`. Without it, any failure
                      is known.
                    items:
                      type: string
                    type: array
                  reason:
                    description: Why it fails, or where that is tracked.
                    type: string
                  until:
                    description: The last day on which it applies, in UTC, such as `2031-03-15`.
                    type: string
                required:
                - reason
                type: object
              locks:
                description: Names of your choice. Tests that share one never run at once.
                items:
                  type: string
                type: array
              matrix:
                description: Only the CLI expands this, so it is refused here.
                enum:
                - "none: apply what `testrig plan --format yaml` prints, or use `testrig run --on controller`"
                x-kubernetes-preserve-unknown-fields: true
              maxParallel:
                description: Only the CLI expands this, so it is refused here.
                enum:
                - "none: apply what `testrig plan --format yaml` prints, or use `testrig run --on controller`"
                x-kubernetes-preserve-unknown-fields: true
              minCases:
                description: It fails if fewer cases than this ran.
                minimum: 0
                type: integer
              nodes:
                description: Only the CLI expands this, so it is refused here.
                enum:
                - "none: apply what `testrig plan --format yaml` prints, or use `testrig run --on controller`"
                x-kubernetes-preserve-unknown-fields: true
              reports:
                description: "Globs under the results folder: JUnit XML or CTRF files whose cases join the report."
                items:
                  type: string
                type: array
              resources:
                description: Resources that must exist while it runs.
                items:
                  type: string
                type: array
              retries:
                description: Further attempts after `failed` or `other`.
                minimum: 0
                type: integer
              retryCases:
                description: |-
                  `failed`, the default: a retry may run only the failed cases, and a case keeps its result
                  until it runs again. `all`: every attempt runs everything, so the last report stands alone.
                enum:
                - failed
                - all
                type: string
              shards:
                description: Only the CLI expands this, so it is refused here.
                enum:
                - "none: apply what `testrig plan --format yaml` prints, or use `testrig run --on controller`"
                x-kubernetes-preserve-unknown-fields: true
            required:
            - agent
            type: object
            x-kubernetes-validations:
            - message: artifactsFrom is immutable; delete the object and apply it again
              rule: "has(self.artifactsFrom) ? has(oldSelf.artifactsFrom) && self.artifactsFrom == oldSelf.artifactsFrom : !has(oldSelf.artifactsFrom)"
            - message: dependsOn is immutable; delete the object and apply it again
              rule: "has(self.dependsOn) ? has(oldSelf.dependsOn) && self.dependsOn == oldSelf.dependsOn : !has(oldSelf.dependsOn)"
            - message: expect is immutable; delete the object and apply it again
              rule: "has(self.expect) ? has(oldSelf.expect) && self.expect == oldSelf.expect : !has(oldSelf.expect)"
            - message: gang is immutable; delete the object and apply it again
              rule: "has(self.gang) ? has(oldSelf.gang) && self.gang == oldSelf.gang : !has(oldSelf.gang)"
            - message: instance is immutable; delete the object and apply it again
              rule: "has(self.instance) ? has(oldSelf.instance) && self.instance == oldSelf.instance : !has(oldSelf.instance)"
            - message: knownFailure is immutable; delete the object and apply it again
              rule: "has(self.knownFailure) ? has(oldSelf.knownFailure) && self.knownFailure == oldSelf.knownFailure : !has(oldSelf.knownFailure)"
            - message: locks is immutable; delete the object and apply it again
              rule: "has(self.locks) ? has(oldSelf.locks) && self.locks == oldSelf.locks : !has(oldSelf.locks)"
            - message: minCases is immutable; delete the object and apply it again
              rule: "has(self.minCases) ? has(oldSelf.minCases) && self.minCases == oldSelf.minCases : !has(oldSelf.minCases)"
            - message: reports is immutable; delete the object and apply it again
              rule: "has(self.reports) ? has(oldSelf.reports) && self.reports == oldSelf.reports : !has(oldSelf.reports)"
            - message: resources is immutable; delete the object and apply it again
              rule: "has(self.resources) ? has(oldSelf.resources) && self.resources == oldSelf.resources : !has(oldSelf.resources)"
            - message: retries is immutable; delete the object and apply it again
              rule: "has(self.retries) ? has(oldSelf.retries) && self.retries == oldSelf.retries : !has(oldSelf.retries)"
            - message: retryCases is immutable; delete the object and apply it again
              rule: "has(self.retryCases) ? has(oldSelf.retryCases) && self.retryCases == oldSelf.retryCases : !has(oldSelf.retryCases)"
          status:
            description: Written only by the controller.
            properties:
              attempts:
                description: Test attempts or creates started.
                minimum: 0
                type: integer
              cases:
                description: The cases in a Test's reports.
                properties:
                  failed:
                    minimum: 0
                    type: integer
                  other:
                    minimum: 0
                    type: integer
                  passed:
                    minimum: 0
                    type: integer
                  skipped:
                    minimum: 0
                    type: integer
                type: object
              conditions:
                items:
                  description: As `kubectl wait --for=condition` reads it.
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              excerpts:
                additionalProperties:
                  description: What outlives the controller's volume of one step's evidence.
                  properties:
                    artifacts:
                      description: How many artifacts the step left.
                      minimum: 0
                      type: integer
                    cases:
                      description: >-
                        The cases, as JSON in gzip and base64. If not all fit, those that did not pass
                        come first.
                      type: string
                    stderr:
                      description: The end of what a step printed to one stream.
                      properties:
                        cut:
                          description: The bytes before `text`.
                          minimum: 0
                          type: integer
                        text:
                          type: string
                      type: object
                    stdout:
                      description: The end of what a step printed to one stream.
                      properties:
                        cut:
                          description: The bytes before `text`.
                          minimum: 0
                          type: integer
                        text:
                          type: string
                      type: object
                    whole:
                      description: There is no more to the step's logs and cases than this.
                      type: boolean
                  type: object
                description: What is kept of the latest steps' evidence, by action and attempt.
                type: object
              history:
                description: Its latest steps.
                properties:
                  settled:
                    description: The verdict of a test that never ran.
                    properties:
                      message:
                        type: string
                      status:
                        description: CTRF's statuses, less `pending`.
                        enum:
                        - passed
                        - failed
                        - skipped
                        - other
                        type: string
                    required:
                    - status
                    type: object
                  state:
                    description: All that scheduling needs to know of an object's past.
                    properties:
                      attempts:
                        description: Test attempts or creates started.
                        minimum: 0
                        type: integer
                      destroys:
                        description: Destroys started.
                        minimum: 0
                        type: integer
                      diagnosed:
                        description: >-
                          How many failures, of its creates and of tests that needed it, want no further
                          diagnose.
                        minimum: 0
                        type: integer
                      diagnoses:
                        description: Diagnoses started.
                        minimum: 0
                        type: integer
                      expired:
                        description: It is being reaped, or has been.
                        type: boolean
                      expires:
                        description: When a resource may be reaped, in milliseconds since 1970.
                        minimum: 0
                        type: integer
                      failedCreates:
                        description: Creates that ended without passing.
                        minimum: 0
                        type: integer
                      failedDestroys:
                        description: Destroys that failed in a row.
                        minimum: 0
                        type: integer
                      phase:
                        description: What an object is doing, or has last done.
                        enum:
                        - testing
                        - finished
                        - creating
                        - destroying
                        - destroyed
                        - waiting
                        - standing
                        - diagnosing
                        - abandoned
                        type: string
                      status:
                        description: CTRF's statuses, less `pending`.
                        enum:
                        - passed
                        - failed
                        - skipped
                        - other
                        type: string
                    type: object
                  steps:
                    items:
                      description: One step, from its intent on.
                      properties:
                        action:
                          description: What a step is asked to do.
                          enum:
                          - test
                          - create
                          - destroy
                          - diagnose
                          type: string
                        attempt:
                          minimum: 0
                          type: integer
                        handle:
                          type: string
                        outcome:
                          description: How a step ended. Its text has no secret in it.
                          properties:
                            cases:
                              description: Over this attempt and those before it.
                              properties:
                                failed:
                                  minimum: 0
                                  type: integer
                                other:
                                  minimum: 0
                                  type: integer
                                passed:
                                  minimum: 0
                                  type: integer
                                skipped:
                                  minimum: 0
                                  type: integer
                              type: object
                            completeReport:
                              description: >-
                                It ended by itself with every report that it promised, so a retry may narrow to
                                failures.
                              type: boolean
                            durationMs:
                              description: How long its process ran, by the clock beside it.
                              minimum: 0
                              type: integer
                            knownFailure:
                              description: It failed, and is `skipped` because its `knownFailure` covers that.
                              type: boolean
                            mergedStreams:
                              description: stderr is mixed into stdout.
                              type: boolean
                            nodes:
                              description: The node that its pod was on; for a gang, that of each rank.
                              items:
                                type: string
                              type: array
                            notes:
                              description: Remarks on the evidence, such as gaps in it.
                              items:
                                type: string
                              type: array
                            outputs:
                              description: As many of a test's outputs as fit in 16 KiB. A secret one reads `***`.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            unstarted:
                              description: Its process is known never to have started, so a create has made nothing.
                              type: boolean
                            verdict:
                              description: A status and the reason for it.
                              properties:
                                message:
                                  type: string
                                status:
                                  description: CTRF's statuses, less `pending`.
                                  enum:
                                  - passed
                                  - failed
                                  - skipped
                                  - other
                                  type: string
                              required:
                              - status
                              type: object
                          required:
                          - verdict
                          type: object
                        started:
                          minimum: 0
                          type: integer
                        stopped:
                          minimum: 0
                          type: integer
                      required:
                      - action
                      - attempt
                      - started
                      type: object
                    type: array
                type: object
              id:
                description: A Resource's `TESTRIG_ID`.
                type: string
              message:
                description: The reason for the verdict, or what it waits for, or why it is kept.
                type: string
              observedGeneration:
                type: integer
              outputs:
                description: As many outputs as fit in 16 KiB. A secret one reads `***`.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              phase:
                description: What an object is doing, or has last done.
                enum:
                - testing
                - finished
                - creating
                - destroying
                - destroyed
                - waiting
                - standing
                - diagnosing
                - abandoned
                type: string
              progress:
                description: The last line of the running step's progress file.
                type: string
              run:
                description: On the first object of a run, the state of the run.
                properties:
                  atRest:
                    description: The run, or its last deletion, has been seen through.
                    type: boolean
                  began:
                    description: When its last object arrived, in milliseconds since 1970.
                    minimum: 0
                    type: integer
                  deletion:
                    description: The last request to delete it that was taken up.
                    type: string
                  ended:
                    description: When it first ended.
                    minimum: 0
                    type: integer
                  kept:
                    description: The Jobs kept on request.
                    items:
                      type: string
                    type: array
                  leftover:
                    description: Why other Jobs could not be removed.
                    type: string
                  released:
                    description: It is deleted and owes nothing, so its objects may go.
                    type: boolean
                  stop:
                    description: Why it was cut short.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              verdict:
                description: CTRF's statuses, less `pending`.
                enum:
                - passed
                - failed
                - skipped
                - other
                type: string
              version:
                description: The version of this status's format.
                minimum: 0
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
  labels:
    app.kubernetes.io/managed-by: testrig
  name: resources.testrig.dev
spec:
  group: testrig.dev
  names:
    categories:
    - testrig
    kind: Resource
    plural: resources
    singular: resource
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.destructionPolicy
      name: Policy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .status.progress
      name: Progress
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Something outside testrig that an agent creates and destroys.
        properties:
          spec:
            description: Something outside testrig that an agent creates and destroys.
            properties:
              agent:
                description: What to run, and how.
                properties:
                  args:
                    description: >-
                      Arguments for the script, the command or the image's entrypoint. Takes
                      templates.
                    items:
                      type: string
                    type: array
                  capabilities:
                    description: Linux capabilities to add to the container.
                    items:
                      type: string
                    type: array
                  command:
                    description: A program and its first arguments. Takes templates.
                    items:
                      type: string
                    type: array
                  configuration:
                    description: Open content, handed to the agent as JSON. Takes templates.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  create:
                    description: Shell text that creates a Resource.
                    type: string
                  destroy:
                    description: >-
                      Shell text that destroys a Resource, even a half-made one. It must be safe to
                      run twice.
                    type: string
                  diagnose:
                    description: >-
                      Shell text that collects evidence of a Resource, when its create or a test that
                      needed it has failed.
                    type: string
                  env:
                    additionalProperties:
                      type: string
                    description: Environment variables. Takes templates.
                    type: object
                  files:
                    description: >-
                      Files, folders and globs, relative to the manifest, that the step needs. Only
                      for `testrig run`.
                    items:
                      type: string
                    type: array
                  gracePeriod:
                    description: The time between that signal and KILL; 30s by default.
                    pattern: ^([0-9.]+|([0-9.]+(d|h|ms|m|s) *)+)$
                    x-kubernetes-int-or-string: true
                  image:
                    description: >-
                      The container image. With no script, `command` or `uses`, its entrypoint runs.
                      Takes templates.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` by default, and `Always` for `:latest` or no tag."
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  keepRunning:
                    description: Keeps the pod alive after the verdict, until the run is deleted.
                    type: boolean
                  limits:
                    additionalProperties:
                      pattern: ^[0-9.]+([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$|\$\{
                      x-kubernetes-int-or-string: true
                    description: The container's resource limits.
                    type: object
                  name:
                    description: A label for display.
                    type: string
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that the pod's node must have.
                    type: object
                  path:
                    description: >-
                      Folders to put before the step's `PATH`, relative to the manifest. Takes
                      templates.
                    items:
                      type: string
                    type: array
                  podTemplate:
                    description: "`metadata` and `spec` to merge into the pod. The step's container is named `agent`."
                    properties:
                      metadata:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      spec:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                  privileged:
                    description: Runs the container privileged.
                    type: boolean
                  pullSecret:
                    description: The Secret that holds the image's registry credentials.
                    type: string
                  requests:
                    additionalProperties:
                      pattern: ^[0-9.]+([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$|\$\{
                      x-kubernetes-int-or-string: true
                    description: The container's resource requests.
                    type: object
                  script:
                    description: The shell text of a Test or a service.
                    type: string
                  secretEnv:
                    additionalProperties:
                      type: string
                    description: From a variable's name to the `ROLE/KEY` of a secret that is its value.
                    type: object
                  secrets:
                    additionalProperties:
                      type: string
                    description: From a role that the agent defines to the name of a Secret.
                    type: object
                  serviceAccountName:
                    description: The pod's ServiceAccount. Without one the pod gets no API token.
                    type: string
                  shell:
                    description: "What runs shell text: `sh` (the default; with `-e`), `bash` (with `-eo pipefail`), or a list such as [python3]."
                    x-kubernetes-preserve-unknown-fields: true
                  stopSignal:
                    description: The signal that asks the process to end; TERM by default.
                    enum:
                    - TERM
                    - INT
                    - QUIT
                    - HUP
                    - USR1
                    - USR2
                    - SIGTERM
                    - SIGINT
                    - SIGQUIT
                    - SIGHUP
                    - SIGUSR1
                    - SIGUSR2
                    type: string
                  timeout:
                    description: How long the process may run, such as `90s` or `1h30m`. No limit by default.
                    pattern: ^([0-9.]+|([0-9.]+(d|h|ms|m|s) *)+)$
                    x-kubernetes-int-or-string: true
                  tolerations:
                    description: The pod's tolerations.
                    items:
                      description: As in Kubernetes.
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                  uses:
                    description: The name of a built-in agent.
                    type: string
                  workingDir:
                    description: Where the step starts, relative to where it otherwise would. Takes templates.
                    type: string
                type: object
                x-kubernetes-validations:
                - message: args is immutable; delete the object and apply it again
                  rule: "has(self.args) ? has(oldSelf.args) && self.args == oldSelf.args : !has(oldSelf.args)"
                - message: capabilities is immutable; delete the object and apply it again
                  rule: "has(self.capabilities) ? has(oldSelf.capabilities) && self.capabilities == oldSelf.capabilities : !has(oldSelf.capabilities)"
                - message: command is immutable; delete the object and apply it again
                  rule: "has(self.command) ? has(oldSelf.command) && self.command == oldSelf.command : !has(oldSelf.command)"
                - message: configuration is immutable; delete the object and apply it again
                  rule: "has(self.configuration) ? has(oldSelf.configuration) && self.configuration == oldSelf.configuration : !has(oldSelf.configuration)"
                - message: create is immutable; delete the object and apply it again
                  rule: "has(self.create) ? has(oldSelf.create) && self.create == oldSelf.create : !has(oldSelf.create)"
                - message: destroy is immutable; delete the object and apply it again
                  rule: "has(self.destroy) ? has(oldSelf.destroy) && self.destroy == oldSelf.destroy : !has(oldSelf.destroy)"
                - message: diagnose is immutable; delete the object and apply it again
                  rule: "has(self.diagnose) ? has(oldSelf.diagnose) && self.diagnose == oldSelf.diagnose : !has(oldSelf.diagnose)"
                - message: env is immutable; delete the object and apply it again
                  rule: "has(self.env) ? has(oldSelf.env) && self.env == oldSelf.env : !has(oldSelf.env)"
                - message: files is immutable; delete the object and apply it again
                  rule: "has(self.files) ? has(oldSelf.files) && self.files == oldSelf.files : !has(oldSelf.files)"
                - message: gracePeriod is immutable; delete the object and apply it again
                  rule: "has(self.gracePeriod) ? has(oldSelf.gracePeriod) && self.gracePeriod == oldSelf.gracePeriod : !has(oldSelf.gracePeriod)"
                - message: image is immutable; delete the object and apply it again
                  rule: "has(self.image) ? has(oldSelf.image) && self.image == oldSelf.image : !has(oldSelf.image)"
                - message: imagePullPolicy is immutable; delete the object and apply it again
                  rule: "has(self.imagePullPolicy) ? has(oldSelf.imagePullPolicy) && self.imagePullPolicy == oldSelf.imagePullPolicy : !has(oldSelf.imagePullPolicy)"
                - message: limits is immutable; delete the object and apply it again
                  rule: "has(self.limits) ? has(oldSelf.limits) && self.limits == oldSelf.limits : !has(oldSelf.limits)"
                - message: name is immutable; delete the object and apply it again
                  rule: "has(self.name) ? has(oldSelf.name) && self.name == oldSelf.name : !has(oldSelf.name)"
                - message: nodeSelector is immutable; delete the object and apply it again
                  rule: "has(self.nodeSelector) ? has(oldSelf.nodeSelector) && self.nodeSelector == oldSelf.nodeSelector : !has(oldSelf.nodeSelector)"
                - message: path is immutable; delete the object and apply it again
                  rule: "has(self.path) ? has(oldSelf.path) && self.path == oldSelf.path : !has(oldSelf.path)"
                - message: podTemplate is immutable; delete the object and apply it again
                  rule: "has(self.podTemplate) ? has(oldSelf.podTemplate) && self.podTemplate == oldSelf.podTemplate : !has(oldSelf.podTemplate)"
                - message: privileged is immutable; delete the object and apply it again
                  rule: "has(self.privileged) ? has(oldSelf.privileged) && self.privileged == oldSelf.privileged : !has(oldSelf.privileged)"
                - message: pullSecret is immutable; delete the object and apply it again
                  rule: "has(self.pullSecret) ? has(oldSelf.pullSecret) && self.pullSecret == oldSelf.pullSecret : !has(oldSelf.pullSecret)"
                - message: requests is immutable; delete the object and apply it again
                  rule: "has(self.requests) ? has(oldSelf.requests) && self.requests == oldSelf.requests : !has(oldSelf.requests)"
                - message: script is immutable; delete the object and apply it again
                  rule: "has(self.script) ? has(oldSelf.script) && self.script == oldSelf.script : !has(oldSelf.script)"
                - message: secretEnv is immutable; delete the object and apply it again
                  rule: "has(self.secretEnv) ? has(oldSelf.secretEnv) && self.secretEnv == oldSelf.secretEnv : !has(oldSelf.secretEnv)"
                - message: secrets is immutable; delete the object and apply it again
                  rule: "has(self.secrets) ? has(oldSelf.secrets) && self.secrets == oldSelf.secrets : !has(oldSelf.secrets)"
                - message: serviceAccountName is immutable; delete the object and apply it again
                  rule: "has(self.serviceAccountName) ? has(oldSelf.serviceAccountName) && self.serviceAccountName == oldSelf.serviceAccountName : !has(oldSelf.serviceAccountName)"
                - message: stopSignal is immutable; delete the object and apply it again
                  rule: "has(self.stopSignal) ? has(oldSelf.stopSignal) && self.stopSignal == oldSelf.stopSignal : !has(oldSelf.stopSignal)"
                - message: timeout is immutable; delete the object and apply it again
                  rule: "has(self.timeout) ? has(oldSelf.timeout) && self.timeout == oldSelf.timeout : !has(oldSelf.timeout)"
                - message: tolerations is immutable; delete the object and apply it again
                  rule: "has(self.tolerations) ? has(oldSelf.tolerations) && self.tolerations == oldSelf.tolerations : !has(oldSelf.tolerations)"
                - message: uses is immutable; delete the object and apply it again
                  rule: "has(self.uses) ? has(oldSelf.uses) && self.uses == oldSelf.uses : !has(oldSelf.uses)"
                - message: workingDir is immutable; delete the object and apply it again
                  rule: "has(self.workingDir) ? has(oldSelf.workingDir) && self.workingDir == oldSelf.workingDir : !has(oldSelf.workingDir)"
              artifactsFrom:
                description: >-
                  Tests and Resources whose artifacts its steps find in `$TESTRIG_INPUTS/NAME`.
                  It depends on them.
                items:
                  type: string
                type: array
              conflictsWith:
                description: Resources that never exist at the same time as it.
                items:
                  type: string
                type: array
              dependsOn:
                description: >-
                  Resources created before it and destroyed after it, and Tests that must pass
                  first.
                items:
                  type: string
                type: array
              destructionPolicy:
                default: onTestCompletion
                description: |-
                  When it is destroyed: `onTestCompletion` (the default), `onTestSuccess`, `onDeletion` or
                  `never`.
                enum:
                - onTestCompletion
                - onTestSuccess
                - onDeletion
                - never
                type: string
              expiresAfter:
                description: >-
                  How long after its create began `testrig reap` and the controller may destroy
                  it, such as `8h`.
                pattern: ^([0-9.]+|([0-9.]+(d|h|ms|m|s) *)+)$
                x-kubernetes-int-or-string: true
              instance:
                description: What testrig has expanded it from. Written by testrig.
                properties:
                  matrix:
                    description: Its value on each axis, in the axes' order.
                    items:
                      description: An instance's value on one axis.
                      properties:
                        axis:
                          type: string
                        value:
                          description: As it was spelled, or the `name` of a map.
                          type: string
                      required:
                      - axis
                      - value
                      type: object
                    type: array
                  maxParallel:
                    description: The most instances of its manifest that run or exist at once.
                    minimum: 1
                    type: integer
                  node:
                    description: The node that it must run on.
                    type: string
                  of:
                    description: The name in the manifest.
                    type: string
                  shard:
                    description: Which part of a test it is.
                    properties:
                      count:
                        minimum: 0
                        type: integer
                      files:
                        description: Its share of what `split` matches.
                        items:
                          type: string
                        type: array
                      index:
                        description: From 0.
                        minimum: 0
                        type: integer
                      of:
                        description: The name that all the shards have together.
                        type: string
                    required:
                    - count
                    - index
                    - of
                    type: object
                  unmatched:
                    description: >-
                      The selector of `nodes`, if it matched no node. The instance then stands for
                      none.
                    type: string
                required:
                - of
                type: object
              matrix:
                description: Only the CLI expands this, so it is refused here.
                enum:
                - "none: apply what `testrig plan --format yaml` prints, or use `testrig run --on controller`"
                x-kubernetes-preserve-unknown-fields: true
              maxParallel:
                description: Only the CLI expands this, so it is refused here.
                enum:
                - "none: apply what `testrig plan --format yaml` prints, or use `testrig run --on controller`"
                x-kubernetes-preserve-unknown-fields: true
              retries:
                description: Further creates, each after the one that failed is destroyed.
                minimum: 0
                type: integer
              sensitiveOutputs:
                description: Output keys whose values are secret.
                items:
                  type: string
                type: array
              service:
                description: "Makes it a server: its `script`, `command` or entrypoint runs while it is needed."
                properties:
                  port:
                    description: >-
                      The port that it listens on. By default testrig picks a free one, which is
                      `TESTRIG_PORT`.
                    maximum: 65535
                    minimum: 1
                    type: integer
                  ready:
                    description: >-
                      Shell text, repeated in its container until it succeeds. Without it, `port`
                      must accept a connection.
                    type: string
                  readyTimeout:
                    description: How long it may take to get ready; 2m by default.
                    pattern: ^([0-9.]+|([0-9.]+(d|h|ms|m|s) *)+)$
                    x-kubernetes-int-or-string: true
                  setup:
                    description: Shell text, run once in its container when it is ready.
                    type: string
                type: object
            required:
            - agent
            type: object
            x-kubernetes-validations:
            - message: artifactsFrom is immutable; delete the object and apply it again
              rule: "has(self.artifactsFrom) ? has(oldSelf.artifactsFrom) && self.artifactsFrom == oldSelf.artifactsFrom : !has(oldSelf.artifactsFrom)"
            - message: conflictsWith is immutable; delete the object and apply it again
              rule: "has(self.conflictsWith) ? has(oldSelf.conflictsWith) && self.conflictsWith == oldSelf.conflictsWith : !has(oldSelf.conflictsWith)"
            - message: dependsOn is immutable; delete the object and apply it again
              rule: "has(self.dependsOn) ? has(oldSelf.dependsOn) && self.dependsOn == oldSelf.dependsOn : !has(oldSelf.dependsOn)"
            - message: expiresAfter is immutable; delete the object and apply it again
              rule: "has(self.expiresAfter) ? has(oldSelf.expiresAfter) && self.expiresAfter == oldSelf.expiresAfter : !has(oldSelf.expiresAfter)"
            - message: instance is immutable; delete the object and apply it again
              rule: "has(self.instance) ? has(oldSelf.instance) && self.instance == oldSelf.instance : !has(oldSelf.instance)"
            - message: retries is immutable; delete the object and apply it again
              rule: "has(self.retries) ? has(oldSelf.retries) && self.retries == oldSelf.retries : !has(oldSelf.retries)"
            - message: sensitiveOutputs is immutable; delete the object and apply it again
              rule: "has(self.sensitiveOutputs) ? has(oldSelf.sensitiveOutputs) && self.sensitiveOutputs == oldSelf.sensitiveOutputs : !has(oldSelf.sensitiveOutputs)"
            - message: service is immutable; delete the object and apply it again
              rule: "has(self.service) ? has(oldSelf.service) && self.service == oldSelf.service : !has(oldSelf.service)"
            - message: "`create` requires `destroy`, unless `destructionPolicy` is `never`"
              rule: "!has(self.agent.create) || has(self.agent.destroy) || self.destructionPolicy == 'never'"
          status:
            description: Written only by the controller.
            properties:
              attempts:
                description: Test attempts or creates started.
                minimum: 0
                type: integer
              cases:
                description: The cases in a Test's reports.
                properties:
                  failed:
                    minimum: 0
                    type: integer
                  other:
                    minimum: 0
                    type: integer
                  passed:
                    minimum: 0
                    type: integer
                  skipped:
                    minimum: 0
                    type: integer
                type: object
              conditions:
                items:
                  description: As `kubectl wait --for=condition` reads it.
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              excerpts:
                additionalProperties:
                  description: What outlives the controller's volume of one step's evidence.
                  properties:
                    artifacts:
                      description: How many artifacts the step left.
                      minimum: 0
                      type: integer
                    cases:
                      description: >-
                        The cases, as JSON in gzip and base64. If not all fit, those that did not pass
                        come first.
                      type: string
                    stderr:
                      description: The end of what a step printed to one stream.
                      properties:
                        cut:
                          description: The bytes before `text`.
                          minimum: 0
                          type: integer
                        text:
                          type: string
                      type: object
                    stdout:
                      description: The end of what a step printed to one stream.
                      properties:
                        cut:
                          description: The bytes before `text`.
                          minimum: 0
                          type: integer
                        text:
                          type: string
                      type: object
                    whole:
                      description: There is no more to the step's logs and cases than this.
                      type: boolean
                  type: object
                description: What is kept of the latest steps' evidence, by action and attempt.
                type: object
              history:
                description: Its latest steps.
                properties:
                  settled:
                    description: The verdict of a test that never ran.
                    properties:
                      message:
                        type: string
                      status:
                        description: CTRF's statuses, less `pending`.
                        enum:
                        - passed
                        - failed
                        - skipped
                        - other
                        type: string
                    required:
                    - status
                    type: object
                  state:
                    description: All that scheduling needs to know of an object's past.
                    properties:
                      attempts:
                        description: Test attempts or creates started.
                        minimum: 0
                        type: integer
                      destroys:
                        description: Destroys started.
                        minimum: 0
                        type: integer
                      diagnosed:
                        description: >-
                          How many failures, of its creates and of tests that needed it, want no further
                          diagnose.
                        minimum: 0
                        type: integer
                      diagnoses:
                        description: Diagnoses started.
                        minimum: 0
                        type: integer
                      expired:
                        description: It is being reaped, or has been.
                        type: boolean
                      expires:
                        description: When a resource may be reaped, in milliseconds since 1970.
                        minimum: 0
                        type: integer
                      failedCreates:
                        description: Creates that ended without passing.
                        minimum: 0
                        type: integer
                      failedDestroys:
                        description: Destroys that failed in a row.
                        minimum: 0
                        type: integer
                      phase:
                        description: What an object is doing, or has last done.
                        enum:
                        - testing
                        - finished
                        - creating
                        - destroying
                        - destroyed
                        - waiting
                        - standing
                        - diagnosing
                        - abandoned
                        type: string
                      status:
                        description: CTRF's statuses, less `pending`.
                        enum:
                        - passed
                        - failed
                        - skipped
                        - other
                        type: string
                    type: object
                  steps:
                    items:
                      description: One step, from its intent on.
                      properties:
                        action:
                          description: What a step is asked to do.
                          enum:
                          - test
                          - create
                          - destroy
                          - diagnose
                          type: string
                        attempt:
                          minimum: 0
                          type: integer
                        handle:
                          type: string
                        outcome:
                          description: How a step ended. Its text has no secret in it.
                          properties:
                            cases:
                              description: Over this attempt and those before it.
                              properties:
                                failed:
                                  minimum: 0
                                  type: integer
                                other:
                                  minimum: 0
                                  type: integer
                                passed:
                                  minimum: 0
                                  type: integer
                                skipped:
                                  minimum: 0
                                  type: integer
                              type: object
                            completeReport:
                              description: >-
                                It ended by itself with every report that it promised, so a retry may narrow to
                                failures.
                              type: boolean
                            durationMs:
                              description: How long its process ran, by the clock beside it.
                              minimum: 0
                              type: integer
                            knownFailure:
                              description: It failed, and is `skipped` because its `knownFailure` covers that.
                              type: boolean
                            mergedStreams:
                              description: stderr is mixed into stdout.
                              type: boolean
                            nodes:
                              description: The node that its pod was on; for a gang, that of each rank.
                              items:
                                type: string
                              type: array
                            notes:
                              description: Remarks on the evidence, such as gaps in it.
                              items:
                                type: string
                              type: array
                            outputs:
                              description: As many of a test's outputs as fit in 16 KiB. A secret one reads `***`.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            unstarted:
                              description: Its process is known never to have started, so a create has made nothing.
                              type: boolean
                            verdict:
                              description: A status and the reason for it.
                              properties:
                                message:
                                  type: string
                                status:
                                  description: CTRF's statuses, less `pending`.
                                  enum:
                                  - passed
                                  - failed
                                  - skipped
                                  - other
                                  type: string
                              required:
                              - status
                              type: object
                          required:
                          - verdict
                          type: object
                        started:
                          minimum: 0
                          type: integer
                        stopped:
                          minimum: 0
                          type: integer
                      required:
                      - action
                      - attempt
                      - started
                      type: object
                    type: array
                type: object
              id:
                description: A Resource's `TESTRIG_ID`.
                type: string
              message:
                description: The reason for the verdict, or what it waits for, or why it is kept.
                type: string
              observedGeneration:
                type: integer
              outputs:
                description: As many outputs as fit in 16 KiB. A secret one reads `***`.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              phase:
                description: What an object is doing, or has last done.
                enum:
                - testing
                - finished
                - creating
                - destroying
                - destroyed
                - waiting
                - standing
                - diagnosing
                - abandoned
                type: string
              progress:
                description: The last line of the running step's progress file.
                type: string
              run:
                description: On the first object of a run, the state of the run.
                properties:
                  atRest:
                    description: The run, or its last deletion, has been seen through.
                    type: boolean
                  began:
                    description: When its last object arrived, in milliseconds since 1970.
                    minimum: 0
                    type: integer
                  deletion:
                    description: The last request to delete it that was taken up.
                    type: string
                  ended:
                    description: When it first ended.
                    minimum: 0
                    type: integer
                  kept:
                    description: The Jobs kept on request.
                    items:
                      type: string
                    type: array
                  leftover:
                    description: Why other Jobs could not be removed.
                    type: string
                  released:
                    description: It is deleted and owes nothing, so its objects may go.
                    type: boolean
                  stop:
                    description: Why it was cut short.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              verdict:
                description: CTRF's statuses, less `pending`.
                enum:
                - passed
                - failed
                - skipped
                - other
                type: string
              version:
                description: The version of this status's format.
                minimum: 0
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
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/managed-by: testrig
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
  name: testrig-admin
rules:
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - create
  - get
  - list
  - watch
  - delete
  - deletecollection
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
  - watch
  - patch
  - deletecollection
- apiGroups:
  - ""
  resources:
  - pods/exec
  verbs:
  - create
  - get
- apiGroups:
  - ""
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
  - get
  - list
  - patch
  - delete
  - deletecollection
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods/portforward
  verbs:
  - create
  - get
- apiGroups:
  - ""
  resources:
  - limitranges
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - watch
- apiGroups:
  - testrig.dev
  resources:
  - tests
  verbs:
  - create
  - get
  - list
  - watch
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - testrig.dev
  resources:
  - resources
  verbs:
  - create
  - get
  - list
  - watch
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - testrig.dev
  resources:
  - tests
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - testrig.dev
  resources:
  - resources
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - testrig.dev
  resources:
  - tests/status
  verbs:
  - patch
- apiGroups:
  - testrig.dev
  resources:
  - resources/status
  verbs:
  - patch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - testrig-controller
  resources:
  - leases
  verbs:
  - get
  - update
