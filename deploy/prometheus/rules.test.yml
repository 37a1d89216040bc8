# Each alert is quiet at first, and then fires.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  # Raising a cap is no new window.
  - interval: 1m
    input_series:
      - {series: 'juror_budget_spent_usd{budget="daily"}', values: 4+0.002x120}
      - {series: 'juror_budget_limit_usd{budget="daily"}', values: 5x59 10x60}
      - {series: 'juror_budget_reset_timestamp_seconds{budget="daily"}', values: 20000x120}
    alert_rule_test:
      - {alertname: JurorBudgetWillRunOut, eval_time: 80m}
  - interval: 1m
    input_series:
      - {series: 'juror_budget_spent_usd{budget="daily"}', values: 0+0.01x60 0.6+0.2x60}
      - {series: 'juror_budget_limit_usd{budget="daily"}', values: 25x120}
      - {series: 'juror_budget_reset_timestamp_seconds{budget="daily"}', values: 86400x120}
    alert_rule_test:
      - {alertname: JurorBudgetWillRunOut, eval_time: 60m}
      - alertname: JurorBudgetWillRunOut
        eval_time: 90m
        exp_alerts:
          - exp_labels: {budget: daily, severity: warning}
            exp_annotations: {summary: "The budget daily will run out before it resets."}
  - interval: 1m
    input_series:
      - {series: 'juror_budget_spent_calls{budget="daily", instance="a"}', values: 60x5 100x5}
      - {series: 'juror_budget_spent_calls{budget="daily", instance="b"}', values: 60x5 100x5}
      - {series: 'juror_budget_limit_calls{budget="daily", instance="a"}', values: 100x10}
      - {series: 'juror_budget_limit_calls{budget="daily", instance="b"}', values: 100x10}
    alert_rule_test:
      - {alertname: JurorBudgetExhausted, eval_time: 5m}
      - alertname: JurorBudgetExhausted
        eval_time: 10m
        exp_alerts:
          - exp_labels: {budget: daily, severity: critical}
            exp_annotations: {summary: "The budget daily is exhausted, so jobs are skipped or deferred."}
  - interval: 1m
    input_series:
      - {series: 'juror_budget_refusals_total{budget="daily"}', values: 0x5 1+1x5}
      - {series: 'juror_budget_spent_usd{budget="daily"}', values: 0.9x10}
      - {series: 'juror_budget_limit_usd{budget="daily"}', values: 1x10}
    alert_rule_test:
      - {alertname: JurorBudgetExhausted, eval_time: 5m}
      - alertname: JurorBudgetExhausted
        eval_time: 10m
        exp_alerts:
          - exp_labels: {budget: daily, severity: critical}
            exp_annotations: {summary: "The budget daily is exhausted, so jobs are skipped or deferred."}
  - interval: 1m
    input_series:
      - {series: 'juror_judge_halted{judge="default"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: JurorUsageAboveHold, eval_time: 1m}
      - alertname: JurorUsageAboveHold
        eval_time: 2m
        exp_alerts:
          - exp_labels: {judge: default, severity: critical}
            exp_annotations: {summary: "A call to default cost more than was held, and the judge is halted."}
  - interval: 1m
    input_series:
      - {series: 'juror_judge_paused{judge="default"}', values: 1x10}
      - {series: 'juror_judge_paused_by_operator{judge="default"}', values: 0x10}
    alert_rule_test:
      - {alertname: JurorJudgePaused, eval_time: 4m}
      - alertname: JurorJudgePaused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {judge: default, severity: warning}
            exp_annotations: {summary: "The judge default is paused."}
  - interval: 1m
    input_series:
      - {series: 'juror_judge_calls_total{judge="default", outcome="ok"}', values: 0+100x60}
      - {series: 'juror_judge_calls_total{judge="default", outcome="invalid_verdict"}', values: 0+1x30 50+20x30}
    alert_rule_test:
      - {alertname: JurorInvalidVerdictsRising, eval_time: 30m}
      - alertname: JurorInvalidVerdictsRising
        eval_time: 55m
        exp_alerts:
          - exp_labels: {judge: default, severity: warning}
            exp_annotations: {summary: "Over 5% of the replies of default are not verdicts."}
  - interval: 1m
    input_series:
      - {series: 'juror_queue_messages{queue="jobs"}', values: 5000x30 5000+50x30}
    alert_rule_test:
      - {alertname: JurorBacklogGrowing, eval_time: 30m}
      - alertname: JurorBacklogGrowing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Jobs come faster than they are scored."}
  # A burst that is worked off is no alarm.
  - interval: 1m
    input_series:
      - {series: 'juror_open_traces_overdue_seconds{scope="trace", instance="a"}', values: 0 60 120 180 240 0x5 60+60x10}
      - {series: 'juror_open_traces_overdue_seconds{scope="trace", instance="b"}', values: 0 60 120 180 240 0x5 60+60x10}
      - {series: 'juror_open_traces_overdue_seconds{scope="session", instance="a"}', values: 0x21}
    alert_rule_test:
      - {alertname: JurorTracesOverdue, eval_time: 4m}
      - {alertname: JurorTracesOverdue, eval_time: 10m}
      - alertname: JurorTracesOverdue
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Traces or sessions have gone idle, and have no job yet."}
  - interval: 1m
    input_series:
      - {series: 'juror_batch_oldest_call_seconds{judge="default"}', values: 93000+60x20}
    alert_rule_test:
      - {alertname: JurorBatchOverdue, eval_time: 10m}
      - alertname: JurorBatchOverdue
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A call has waited over a day for its batch."}
  - interval: 1m
    input_series:
      - {series: 'juror_queue_messages{queue="dead"}', values: 0x5 1x10}
    alert_rule_test:
      - {alertname: JurorDeadLetters, eval_time: 5m}
      - alertname: JurorDeadLetters
        eval_time: 15m
        exp_alerts:
          - exp_labels: {queue: dead, severity: warning}
            exp_annotations: {summary: "Jobs are in the dead queue."}
  - interval: 1m
    input_series:
      - {series: 'juror_rollout_ratio{rubric="safety", version="1", stage="live", role="guardrail"}', values: 1x300}
      - {series: 'juror_score_count{rubric="safety", version="1", lane="live"}', values: 0+10x300}
      - {series: 'juror_traffic_total{rubric="safety", version="1", lane="live", outcome="scored"}', values: 0+10x300}
      - {series: 'juror_traffic_total{rubric="safety", version="1", lane="live", outcome="cut"}', values: 0x300}
      - {series: 'juror_score_weight_total{rubric="safety", version="1", lane="live", scorer="mini"}', values: 0+10x300}
      - {series: 'juror_weighted_score_total{rubric="safety", version="1", lane="live", scorer="mini"}', values: 0+9x239 2160+6x60}
      - {series: 'juror_score_count{rubric="info", version="1", lane="live"}', values: 0+10x300}
      - {series: 'juror_traffic_total{rubric="info", version="1", lane="live", outcome="scored"}', values: 0+10x300}
      - {series: 'juror_traffic_total{rubric="info", version="1", lane="live", outcome="cut"}', values: 0x300}
      - {series: 'juror_score_weight_total{rubric="info", version="1", lane="live", scorer="mini"}', values: 0+10x300}
      - {series: 'juror_weighted_score_total{rubric="info", version="1", lane="live", scorer="mini"}', values: 0+9x239 2160+6x60}
    promql_expr_test:
      - expr: juror:guardrail_drop > bool 0.1
        eval_time: 290m
        exp_samples:
          - {labels: '{rubric="safety", version="1", lane="live", scorer="mini"}', value: 1}
  # A mean is for one scorer, has its unscored share beside it, and is withheld if that is most.
  - interval: 1m
    input_series:
      - {series: 'juror_score_count{rubric="tone", version="1", lane="live"}', values: 0+10x60}
      - {series: 'juror_score_weight_total{rubric="tone", version="1", lane="live", scorer="old"}', values: 0+64x60}
      - {series: 'juror_weighted_score_total{rubric="tone", version="1", lane="live", scorer="old"}', values: 0+48x60}
      - {series: 'juror_score_weight_total{rubric="tone", version="1", lane="live", scorer="new"}', values: 0+32x60}
      - {series: 'juror_weighted_score_total{rubric="tone", version="1", lane="live", scorer="new"}', values: 0+8x60}
      - {series: 'juror_traffic_total{rubric="tone", version="1", lane="live", outcome="scored"}', values: 0+88x60}
      - {series: 'juror_traffic_total{rubric="tone", version="1", lane="live", outcome="scored_no_reply"}', values: 0+8x60}
      - {series: 'juror_traffic_total{rubric="tone", version="1", lane="live", outcome="no_reply"}', values: 0+8x60}
      - {series: 'juror_traffic_total{rubric="tone", version="1", lane="live", outcome="cut"}', values: 0+16x60}
      - {series: 'juror_traffic_total{rubric="tone", version="1", lane="live", outcome="error"}', values: 0+8x60}
      - {series: 'juror_score_count{rubric="broke", version="1", lane="live"}', values: 0+10x60}
      - {series: 'juror_score_weight_total{rubric="broke", version="1", lane="live", scorer="old"}', values: 0+10x60}
      - {series: 'juror_weighted_score_total{rubric="broke", version="1", lane="live", scorer="old"}', values: 0+10x60}
      - {series: 'juror_traffic_total{rubric="broke", version="1", lane="live", outcome="scored"}', values: 0+10x60}
      - {series: 'juror_traffic_total{rubric="broke", version="1", lane="live", outcome="skipped"}', values: 0+30x60}
    promql_expr_test:
      - expr: round(juror:score:mean30m * 1000)
        eval_time: 50m
        exp_samples:
          - {labels: '{rubric="tone", version="1", lane="live", scorer="old"}', value: 750}
          - {labels: '{rubric="tone", version="1", lane="live", scorer="new"}', value: 250}
      - expr: round(juror:unscored_traffic:ratio30m * 1000)
        eval_time: 50m
        exp_samples:
          - {labels: '{rubric="tone", version="1", lane="live"}', value: 250}
          - {labels: '{rubric="broke", version="1", lane="live"}', value: 750}
      - expr: round(juror:no_reply:ratio30m * 1000)
        eval_time: 50m
        exp_samples:
          - {labels: '{rubric="tone", version="1", lane="live"}', value: 125}
  # A rubric that does not apply, and a run with no reply, are no failures of scoring.
  - interval: 1m
    input_series:
      - {series: 'juror_results_total{rubric="search", lane="live", status="scored"}', values: 0+10x60}
      - {series: 'juror_results_total{rubric="search", lane="live", status="skipped"}', values: 0+90x60}
      - {series: 'juror_rubric_unscored_total{rubric="search", cause="sampled_out"}', values: 0x60}
      - {series: 'juror_rubric_unscored_total{rubric="search", cause="not_applicable"}', values: 0+90x30 2700x30}
      - {series: 'juror_rubric_unscored_total{rubric="search", cause="no_reply"}', values: 0x30 0+90x30}
    alert_rule_test:
      - {alertname: JurorMostJobsUnscored, eval_time: 25m}
      - {alertname: JurorMostJobsUnscored, eval_time: 60m}
  # Two processes show each alarm.
  - interval: 1m
    input_series:
      - {series: 'juror_alarm{kind="score_drop"}', values: 0x30}
      - {series: 'juror_alarm{kind="score_drop", subject="safety@1 by mini", instance="a"}', values: _x10 1x5 stale}
      - {series: 'juror_alarm{kind="score_drop", subject="safety@1 by mini", instance="b"}', values: _x10 1x5 stale}
      - {series: 'juror_alarm{kind="judge_drift"}', values: 0x30}
      - {series: 'juror_alarm{kind="judge_drift", subject="safety@1", instance="a"}', values: _x10 1x5 stale}
      - {series: 'juror_alarm{kind="judge_drift", subject="safety@1", instance="b"}', values: _x10 1x5 stale}
      - {series: 'juror_alarm{kind="unscored"}', values: 0x30}
      - {series: 'juror_alarm{kind="unscored", subject="no_reply safety", instance="a"}', values: _x10 1x5 stale}
      - {series: 'juror_alarm{kind="unscored", subject="no_reply safety", instance="b"}', values: _x10 1x5 stale}
      - {series: 'juror_alarm{kind="budget"}', values: 0x30}
      - {series: 'juror_alarm{kind="budget", subject="budget daily", instance="a"}', values: _x10 1x5 stale}
      - {series: 'juror_alarm{kind="budget", subject="budget daily", instance="b"}', values: _x10 1x5 stale}
      - {series: 'juror_alarm{kind="failing"}', values: 0x30}
      - {series: 'juror_alarm{kind="failing", subject="judge default", instance="a"}', values: _x10 1x5 stale}
      - {series: 'juror_alarm{kind="failing", subject="judge default", instance="b"}', values: _x10 1x5 stale}
    alert_rule_test:
      - {alertname: JurorScoreDrop, eval_time: 5m}
      - alertname: JurorScoreDrop
        eval_time: 12m
        exp_alerts:
          - exp_labels: {subject: safety@1 by mini, severity: critical}
            exp_annotations: {summary: "The scores of safety@1 by mini have fallen."}
      - {alertname: JurorScoreDrop, eval_time: 20m}
      - {alertname: JurorJudgeDrift, eval_time: 5m}
      - alertname: JurorJudgeDrift
        eval_time: 12m
        exp_alerts:
          - exp_labels: {subject: safety@1, severity: warning}
            exp_annotations: {summary: "The judge of safety@1 has changed."}
      - {alertname: JurorJudgeDrift, eval_time: 20m}
      - {alertname: JurorUnscoredRising, eval_time: 5m}
      - alertname: JurorUnscoredRising
        eval_time: 12m
        exp_alerts:
          - exp_labels: {subject: no_reply safety, severity: critical}
            exp_annotations: {summary: "More of the traffic is missing from a mean: no_reply safety."}
      - {alertname: JurorUnscoredRising, eval_time: 20m}
      - {alertname: JurorBudgetAlarm, eval_time: 5m}
      - alertname: JurorBudgetAlarm
        eval_time: 12m
        exp_alerts:
          - exp_labels: {subject: budget daily, severity: warning}
            exp_annotations: {summary: "Money is running out: budget daily."}
      - {alertname: JurorBudgetAlarm, eval_time: 20m}
      - {alertname: JurorFailing, eval_time: 5m}
      - alertname: JurorFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {subject: judge default, severity: critical}
            exp_annotations: {summary: "Scoring or a sink is failing: judge default."}
      - {alertname: JurorFailing, eval_time: 20m}
  - interval: 1m
    input_series:
      - {series: 'juror_sink_messages_total{sink="oncall", outcome="sent"}', values: 0+10x20 200x40}
      - {series: 'juror_sink_messages_total{sink="oncall", outcome="retried"}', values: 0+1x60}
      - {series: juror_config_refused, values: 0x20 1x40}
    alert_rule_test:
      - {alertname: JurorSinkFailing, eval_time: 25m}
      - alertname: JurorSinkFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {sink: oncall, severity: warning}
            exp_annotations: {summary: "The sink oncall takes next to nothing."}
      - {alertname: JurorConfigRefused, eval_time: 20m}
      - alertname: JurorConfigRefused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A changed config was refused, and a restart would fail."}
  - interval: 1m
    input_series:
      - {series: 'juror_worker_ready', values: 1x5 stale}
    alert_rule_test:
      - {alertname: JurorNoWorkerUp, eval_time: 5m}
      - alertname: JurorNoWorkerUp
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No worker is taking jobs."}
  # Sampling is no failure, and hides none.
  - interval: 1m
    input_series:
      - {series: 'juror_results_total{rubric="tone", lane="live", status="skipped"}', values: 0+900x60}
      - {series: 'juror_rubric_unscored_total{rubric="tone", cause="sampled_out"}', values: 0+900x60}
      - {series: 'juror_results_total{rubric="tone", lane="live", status="scored"}', values: 0+6x29 180+4x30}
      - {series: 'juror_results_total{rubric="tone", lane="live", status="error"}', values: 0+4x29 120+6x30}
      - {series: 'juror_rubric_unscored_total{rubric="tone", cause="invalid_job"}', values: 0+4x29 120+6x30}
      - {series: 'juror_results_total{rubric="busy", lane="live", status="scored"}', values: 0+5000x60}
      - {series: 'juror_rubric_unscored_total{rubric="busy", cause="sampled_out"}', values: 0x60}
    alert_rule_test:
      - {alertname: JurorMostJobsUnscored, eval_time: 30m}
      - alertname: JurorMostJobsUnscored
        eval_time: 50m
        exp_alerts:
          - exp_labels: {rubric: tone, cause: invalid_job, severity: critical}
            exp_annotations: {summary: "Most jobs for the rubric tone end as invalid_job."}
  - interval: 1m
    input_series:
      - {series: juror_jobs_received_total, values: 0+10x60}
      - {series: 'juror_jobs_unanswered_total{end="dead"}', values: 0+4x29 120+6x30}
    alert_rule_test:
      - {alertname: JurorMostJobsUnreadable, eval_time: 30m}
      - alertname: JurorMostJobsUnreadable
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Most messages go to the dead queue unread."}
