# A Prometheus rule file. docs/operate.md has a runbook under each alert's name.
# Joining netsteady_build_info names the component under any scrape configuration, and leaves out
# other controllers' series of the same name.
groups:
  - name: netsteady
    rules:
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
          summary: "No gateway feeds a replica of {{ $labels.component }}, so it writes nothing."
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

      - alert: NetsteadyRequiredCRDMissing
        expr: |
          max by (namespace, component, resource) (
            netsteady_interests{
              state="not_served",
              resource=~"(targetgroupbindings|gatewayclasses|gateways|httproutes|grpcroutes|tlsroutes|spidercoordinators|clustercidrs)[.].*"
            } * on (instance, pod) group_left (component) netsteady_build_info
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} needs {{ $labels.resource }}, which the cluster does not serve."
          runbook_url: docs/operate.md#netsteadyrequiredcrdmissing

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

      - alert: NetsteadyNodeWaiting
        expr: |
          time() - min by (namespace) (
            netsteady_ipam_oldest_waiting_node_timestamp_seconds > 0
            unless on (instance, pod) netsteady_dry_run == 1
          ) > 120
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "A node has waited {{ $value | humanizeDuration }} for a pod CIDR."
          runbook_url: docs/operate.md#netsteadynodewaiting

      - alert: NetsteadyNodesOverlap
        expr: max by (namespace) (netsteady_ipam_overlapping_nodes) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes share pod addresses with another."
          runbook_url: docs/operate.md#netsteadynodesoverlap

      - alert: NetsteadyGateStuck
        expr: |
          time() - min by (namespace, component) (
            (
              netsteady_readiness_oldest_waiting_gate_timestamp_seconds > 0
              or netsteady_lattice_oldest_waiting_gate_timestamp_seconds > 0
            ) * on (instance, pod) group_left (component) netsteady_build_info
            unless on (instance, pod) netsteady_dry_run == 1
          ) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A pod has waited {{ $value | humanizeDuration }} for {{ $labels.component }} to open its gate."
          runbook_url: docs/operate.md#netsteadygatestuck

      - alert: NetsteadyCoordinatorNotReady
        expr: max by (namespace, phase) (netsteady_coordinator_phase{phase!="Synced"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The SpiderCoordinator is {{ $labels.phase }}, so spiderpool may be unable to start pods."
          runbook_url: docs/operate.md#netsteadycoordinatornotready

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
            unless on (instance, pod) netsteady_dry_run == 1
          ) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} holds all its writes."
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
          summary: "{{ $labels.component }} has kept up {{ $labels.action }} for two hours, and may be fighting another writer."
          runbook_url: docs/operate.md#netsteadywritesnotstopping
