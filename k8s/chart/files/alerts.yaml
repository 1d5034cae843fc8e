# A Prometheus rule file. docs/operate.md has a runbook under each alert's name.
#
# The join with netsteady_build_info adds the component under any scrape configuration, and leaves out other
# controllers' series of the same name. On netsteady_problems, Prometheus renames the object's namespace to
# exported_namespace when the target has a namespace label too, unless the job sets honor_labels.
groups:
  - name: netsteady
    rules:
      - alert: NetsteadyNotServing
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="NotServing"} * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kind }} {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.name }} has no backend that serves, so its requests fail."
          runbook_url: docs/operate.md#netsteadynotserving

      - alert: NetsteadyNoHealthyTarget
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="NoHealthyTarget"} * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.name }} has no healthy target, so its load balancer sends to all of them."
          runbook_url: docs/operate.md#netsteadynohealthytarget

      - alert: NetsteadyPodsUnprotected
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="PodsUnprotected"} * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.name }} has pods that the webhook missed, which may lose requests as they go."
          runbook_url: docs/operate.md#netsteadypodsunprotected

      - alert: NetsteadyBrakeEngaged
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="BrakeEngaged"} * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.component }} holds back a change that would take {{ $labels.kind }} {{ with $labels.exported_namespace }}{{ . }}/{{ end }}{{ $labels.name }} out of service. Fix the cause or approve it."
          runbook_url: docs/operate.md#netsteadybrakeengaged

      - alert: NetsteadyFrozen
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="Frozen"} * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} is frozen by ConfigMap {{ $labels.name }} and makes no writes."
          runbook_url: docs/operate.md#netsteadyfrozen

      - alert: NetsteadyHandoverWaiting
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="HandoverWaiting"} * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ with $labels.exported_namespace }}{{ . }}/{{ end }}{{ $labels.name }} still uses its old targets, because the new ones are not healthy."
          runbook_url: docs/operate.md#netsteadyhandoverwaiting

      - alert: NetsteadySecondWriter
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="SecondWriter"} * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Something keeps undoing {{ $labels.component }}'s writes for {{ $labels.kind }} {{ with $labels.exported_namespace }}{{ . }}/{{ end }}{{ $labels.name }}."
          runbook_url: docs/operate.md#netsteadysecondwriter

      - alert: NetsteadyAWSCredentials
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="AwsCredentials"} * on (instance, pod) group_left (component) netsteady_build_info
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.component }} has no valid AWS credentials ({{ $labels.kind }} {{ with $labels.exported_namespace }}{{ . }}/{{ end }}{{ $labels.name }})."
          runbook_url: docs/operate.md#netsteadyawscredentials

      - alert: NetsteadyAWSAccessDenied
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="AwsAccessDenied"} * on (instance, pod) group_left (component) netsteady_build_info
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "AWS denies {{ $labels.component }}'s calls for {{ $labels.kind }} {{ with $labels.exported_namespace }}{{ . }}/{{ end }}{{ $labels.name }}."
          runbook_url: docs/operate.md#netsteadyawsaccessdenied

      - alert: NetsteadyRequiredCRDMissing
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="CrdNotServed"} * on (instance, pod) group_left (component) netsteady_build_info
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} needs the CRD {{ $labels.name }}, which the API server does not serve."
          runbook_url: docs/operate.md#netsteadyrequiredcrdmissing

      - alert: NetsteadyGateStuck
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="GateOverdue"} * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.name }} is not Ready, because {{ $labels.component }} cannot open its readiness gate."
          runbook_url: docs/operate.md#netsteadygatestuck

      - alert: NetsteadyInvalidBackend
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="InvalidBackend"} * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.name }} has an invalid backendRef, so requests may fail."
          runbook_url: docs/operate.md#netsteadyinvalidbackend

      - alert: NetsteadyNodeWaiting
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="NodeWithoutCIDR"} * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          )
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.name }} has no pod CIDR."
          runbook_url: docs/operate.md#netsteadynodewaiting

      - alert: NetsteadyCoordinatorNotReady
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason="CoordinatorNotSynced"} * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "SpiderCoordinator {{ $labels.name }} is not Synced, so spiderpool may be unable to start pods."
          runbook_url: docs/operate.md#netsteadycoordinatornotready

      - alert: NetsteadyProblem
        expr: |
          max by (namespace, component, kind, exported_namespace, name, reason) (
            netsteady_problems{reason!~"NotServing|NoHealthyTarget|PodsUnprotected|BrakeEngaged|Frozen|HandoverWaiting|SecondWriter|AwsCredentials|AwsAccessDenied|CrdNotServed|GateOverdue|InvalidBackend|NodeWithoutCIDR|CoordinatorNotSynced|WritesHeld"}
            * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} reports {{ $labels.reason }} for {{ $labels.kind }} {{ with $labels.exported_namespace }}{{ . }}/{{ end }}{{ $labels.name }}."
          runbook_url: docs/operate.md#netsteadyproblem

      - alert: NetsteadyProblemsOmitted
        expr: |
          max by (namespace, component) (
            netsteady_problems_omitted * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} has {{ $value }} more problems than its metric can list."
          runbook_url: docs/operate.md#netsteadyproblemsomitted

      - alert: NetsteadyComponentGone
        expr: |
          count by (namespace, component) (last_over_time(netsteady_build_info[1h]))
          unless count by (namespace, component) (netsteady_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.component }} can be scraped."
          runbook_url: docs/operate.md#netsteadycomponentgone

      - alert: NetsteadyFeedLost
        expr: |
          min by (namespace, component) (
            netsteady_feed_connected * on (instance, pod) group_left (component) netsteady_build_info
          ) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A replica of {{ $labels.component }} has no connection from a gateway, so it cannot write."
          runbook_url: docs/operate.md#netsteadyfeedlost

      - alert: NetsteadyWatchFailing
        expr: |
          max by (namespace, component, resource, state) (
            netsteady_interests{state=~"syncing|stale|forbidden"}
            * on (instance, pod) group_left (component) netsteady_build_info
            and on (instance, pod) netsteady_feed_connected == 1
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }}'s watch of {{ $labels.resource }} is {{ $labels.state }}."
          runbook_url: docs/operate.md#netsteadywatchfailing

      - alert: NetsteadyNoLeader
        expr: |
          max by (namespace, component) (
            leader_election_master_status * on (instance, pod) group_left (component) netsteady_build_info
          ) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.component }} holds the Lease."
          runbook_url: docs/operate.md#netsteadynoleader

      - alert: NetsteadyCertificateExpiring
        expr: |
          min by (namespace, component, certificate) (
            netsteady_certificate_expiry_timestamp_seconds
            * on (instance, pod) group_left (component) netsteady_build_info
          ) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }}'s {{ $labels.certificate }} certificate has under 14 days left."
          runbook_url: docs/operate.md#netsteadycertificateexpiring

      - alert: NetsteadyPoolNearlyFull
        expr: |
          max by (namespace, clusterCIDRName, clusterCIDR) (
            node_ipam_controller_multicidrset_usage_cidrs and on (instance, pod) netsteady_build_info
          ) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.clusterCIDR }} of ClusterCIDR {{ $labels.clusterCIDRName }} is {{ $value | humanizePercentage }} used."
          runbook_url: docs/operate.md#netsteadypoolnearlyfull

      - alert: NetsteadyNodesOverlap
        expr: max by (namespace) (netsteady_ipam_overlapping_nodes) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes have a pod CIDR that overlaps another node's."
          runbook_url: docs/operate.md#netsteadynodesoverlap

      - alert: NetsteadyAWSThrottling
        expr: |
          sum by (namespace, component, operation) (
            rate(aws_api_requests_total{error_code=~".*Throttl.*|TooManyRequests.*|RequestLimitExceeded"}[10m])
            * on (instance, pod) group_left (component) netsteady_build_info
          ) / sum by (namespace, component, operation) (
            rate(aws_api_requests_total[10m]) * on (instance, pod) group_left (component) netsteady_build_info
          ) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "AWS throttles {{ $value | humanizePercentage }} of {{ $labels.component }}'s {{ $labels.operation }} requests."
          runbook_url: docs/operate.md#netsteadyawsthrottling

      - alert: NetsteadyWritesHeld
        expr: |
          max by (namespace, component) (
            netsteady_writes_held * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) (netsteady_dry_run == 1 or netsteady_frozen == 1)
          ) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} is holding back all its writes."
          runbook_url: docs/operate.md#netsteadywritesheld

      - alert: NetsteadyWritesNotSettling
        expr: |
          max by (namespace, component) (
            netsteady_pending_writes * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) (netsteady_dry_run == 1 or netsteady_writes_held == 1)
          ) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} has had writes pending for 30 minutes."
          runbook_url: docs/operate.md#netsteadywritesnotsettling

      - alert: NetsteadyWritesNotStopping
        expr: |
          sum by (namespace, component, action) (
            rate(netsteady_writes_total{result="applied"}[10m])
            * on (instance, pod) group_left (component) netsteady_build_info
          ) > 0.5
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} has repeated {{ $labels.action }} for two hours, and may be fighting another controller."
          runbook_url: docs/operate.md#netsteadywritesnotstopping
