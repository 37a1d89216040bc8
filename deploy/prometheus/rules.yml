# Every process reports the whole fleet's budgets, alarms, queues, rollouts and open traces, so those take `max`.
# Each alert has an entry of its name in docs/runbook.md.
groups:
  - name: juror-records
    rules:
      - record: juror:budget_spent_usd
        expr: max by (budget) (juror_budget_spent_usd)
      - record: juror:budget_breakdown_usd
        expr: max by (budget, rubric, version, model) (juror_budget_breakdown_usd)
      - record: juror:budget_left_usd
        expr: max by (budget) (juror_budget_limit_usd) - juror:budget_spent_usd
      # In whichever capped unit is nearest its cap.
      - record: juror:budget_used:ratio
        expr: |
          max by (budget) (
            label_replace(juror_budget_spent_usd / juror_budget_limit_usd, "unit", "usd", "", "")
            or label_replace(juror_budget_spent_tokens / juror_budget_limit_tokens, "unit", "tokens", "", "")
            or label_replace(juror_budget_spent_calls / juror_budget_limit_calls, "unit", "calls", "", "")
          )
      # Spend only grows within a window, so `rate` takes a new window for a restart.
      - record: juror:budget_lasts_seconds
        expr: |
          clamp_min(min by (budget) (
            label_replace(max by (budget) (juror_budget_limit_usd - juror_budget_spent_usd)
              / (max by (budget) (rate(juror_budget_spent_usd[30m])) > 0), "unit", "usd", "", "")
            or label_replace(max by (budget) (juror_budget_limit_tokens - juror_budget_spent_tokens)
              / (max by (budget) (rate(juror_budget_spent_tokens[30m])) > 0), "unit", "tokens", "", "")
            or label_replace(max by (budget) (juror_budget_limit_calls - juror_budget_spent_calls)
              / (max by (budget) (rate(juror_budget_spent_calls[30m])) > 0), "unit", "calls", "", "")
          ), 0)
      - record: juror:budget_resets_in_seconds
        expr: max by (budget) (juror_budget_reset_timestamp_seconds) - time()
      - record: juror:queue_messages
        expr: max by (queue) (juror_queue_messages)
      # The share of the traffic that a mean leaves out, and the share that got no reply, scored or not.
      - record: juror:unscored_traffic:ratio30m
        expr: |
          sum by (rubric, version, lane) (increase(juror_traffic_total{outcome!~"scored|scored_no_reply"}[30m]))
          / (sum by (rubric, version, lane) (increase(juror_traffic_total[30m])) > 0)
      - record: juror:unscored_traffic:ratio1d
        expr: |
          sum by (rubric, version, lane) (increase(juror_traffic_total{outcome!~"scored|scored_no_reply"}[1d]))
          / (sum by (rubric, version, lane) (increase(juror_traffic_total[1d])) > 0)
      - record: juror:no_reply:ratio30m
        expr: |
          sum by (rubric, version, lane) (increase(juror_traffic_total{outcome=~"no_reply|scored_no_reply"}[30m]))
          / (sum by (rubric, version, lane) (increase(juror_traffic_total[30m])) > 0)
      - record: juror:no_reply:ratio1d
        expr: |
          sum by (rubric, version, lane) (increase(juror_traffic_total{outcome=~"no_reply|scored_no_reply"}[1d]))
          / (sum by (rubric, version, lane) (increase(juror_traffic_total[1d])) > 0)
      # Scores count by their sampling weights. There is no mean of few scores, or of traffic that is mostly unscored.
      - record: juror:score:mean30m
        expr: |
          sum by (rubric, version, lane, scorer) (increase(juror_weighted_score_total[30m]))
          / (sum by (rubric, version, lane, scorer) (increase(juror_score_weight_total[30m])) >= 30)
          and on (rubric, version, lane) sum by (rubric, version, lane) (increase(juror_score_count[30m])) >= 30
          and on (rubric, version, lane) juror:unscored_traffic:ratio30m <= 0.5
      - record: juror:score:mean1d
        expr: |
          sum by (rubric, version, lane, scorer) (increase(juror_weighted_score_total[1d]))
          / (sum by (rubric, version, lane, scorer) (increase(juror_score_weight_total[1d])) >= 30)
          and on (rubric, version, lane) sum by (rubric, version, lane) (increase(juror_score_count[1d])) >= 30
          and on (rubric, version, lane) juror:unscored_traffic:ratio1d <= 0.5
      # Within one version and one scorer, so that a new wording or judge is no drop.
      - record: juror:guardrail_drop
        expr: |
          (juror:score:mean1d{lane="live"} - juror:score:mean30m{lane="live"})
          and on (rubric, version) juror_rollout_ratio{role="guardrail"}
      - record: juror:invalid_verdicts:ratio
        expr: |
          sum by (judge) (increase(juror_judge_calls_total{outcome="invalid_verdict"}[15m]))
          / (sum by (judge) (increase(juror_judge_calls_total[15m])) >= 20)
      # Of the jobs that were to be scored. By rubric, so that a busy one hides no other.
      - record: juror:unscored:ratio
        expr: |
          sum by (rubric, cause) (increase(juror_rubric_unscored_total{cause!~"sampled_out|not_applicable|replaced|no_reply"}[15m]))
          / on (rubric) group_left () (
            sum by (rubric) (increase(juror_results_total{lane="live"}[15m]))
            - sum by (rubric) (increase(juror_rubric_unscored_total{cause=~"sampled_out|not_applicable|replaced|no_reply"}[15m])) >= 10
          )
      # Messages that are no jobs have no result.
      - record: juror:unreadable:ratio
        expr: |
          sum(increase(juror_jobs_unanswered_total{end="dead"}[15m]))
          / (sum(increase(juror_jobs_received_total[15m])) >= 10)
      - record: juror:workers_up
        expr: sum(juror_worker_ready) or vector(0)

  - name: juror-alerts
    rules:
      - alert: JurorBudgetWillRunOut
        expr: juror:budget_lasts_seconds / juror:budget_resets_in_seconds < 0.9
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The budget {{ $labels.budget }} will run out before it resets."}
      # A small cap is exhausted well short of 100%, since a hold must fit. Refusals show that.
      - alert: JurorBudgetExhausted
        expr: (sum by (budget) (increase(juror_budget_refusals_total[5m])) > 0.995 or juror:budget_used:ratio) >= 0.995
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The budget {{ $labels.budget }} is exhausted, so jobs are skipped or deferred."}
      - alert: JurorUsageAboveHold
        expr: max by (judge) (juror_judge_halted) > 0
        labels: {severity: critical}
        annotations: {summary: "A call to {{ $labels.judge }} cost more than was held, and the judge is halted."}
      - alert: JurorJudgePaused
        expr: max by (judge) ({__name__=~"juror_judge_paused(_by_operator)?"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The judge {{ $labels.judge }} is paused."}
      - alert: JurorInvalidVerdictsRising
        expr: juror:invalid_verdicts:ratio > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of the replies of {{ $labels.judge }} are not verdicts."}
      - alert: JurorMostJobsUnscored
        expr: juror:unscored:ratio > 0.5
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Most jobs for the rubric {{ $labels.rubric }} end as {{ $labels.cause }}."}
      - alert: JurorMostJobsUnreadable
        expr: juror:unreadable:ratio > 0.5
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Most messages go to the dead queue unread."}
      - alert: JurorBacklogGrowing
        expr: sum(delta(juror:queue_messages{queue=~"jobs|waiting"}[10m])) > 100
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Jobs come faster than they are scored."}
      # A fleet in which no rule waits for spans may have no such series.
      - alert: JurorTracesOverdue
        expr: (max(juror_open_traces_overdue_seconds) or vector(0)) > 120
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Traces or sessions have gone idle, and have no job yet."}
      - alert: JurorBatchOverdue
        expr: (max(juror_batch_oldest_call_seconds) or vector(0)) > 93600
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A call has waited over a day for its batch."}
      - alert: JurorDeadLetters
        expr: juror:queue_messages{queue="dead"} > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Jobs are in the dead queue."}
      - alert: JurorScoreDrop
        expr: max by (subject) (juror_alarm{kind="score_drop"}) > 0
        labels: {severity: critical}
        annotations: {summary: "The scores of {{ $labels.subject }} have fallen."}
      - alert: JurorJudgeDrift
        expr: max by (subject) (juror_alarm{kind="judge_drift"}) > 0
        labels: {severity: warning}
        annotations: {summary: "The judge of {{ $labels.subject }} has changed."}
      - alert: JurorUnscoredRising
        expr: max by (subject) (juror_alarm{kind="unscored"}) > 0
        labels: {severity: critical}
        annotations: {summary: "More of the traffic is missing from a mean: {{ $labels.subject }}."}
      - alert: JurorBudgetAlarm
        expr: max by (subject) (juror_alarm{kind="budget"}) > 0
        labels: {severity: warning}
        annotations: {summary: "Money is running out: {{ $labels.subject }}."}
      - alert: JurorFailing
        expr: max by (subject) (juror_alarm{kind="failing"}) > 0
        labels: {severity: critical}
        annotations: {summary: "Scoring or a sink is failing: {{ $labels.subject }}."}
      - alert: JurorSinkFailing
        expr: (sum by (sink) (increase(juror_sink_messages_total{outcome=~"retried|refused"}[10m])) / (sum by (sink) (increase(juror_sink_messages_total[10m])) > 0) or vector(0)) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The sink {{ $labels.sink }} takes next to nothing."}
      - alert: JurorConfigRefused
        expr: max(juror_config_refused) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A changed config was refused, and a restart would fail."}
      - alert: JurorNoWorkerUp
        expr: juror:workers_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No worker is taking jobs."}
