//! Ordinary runs whose data only looks like a failure, a pause or a reply.

use super::Read;

const HELD: &str = "It is held at the depot until Friday.";

#[tokio::test]
async fn each_gives_the_reply_that_the_user_got_or_a_true_cause() {
    let mut misread = Vec::new();
    for (name, expected) in [
        ("triage-error-input", HELD),
        ("extract-error-fenced", "```json\n{\"error\":\"disk full\",\"severity\":\"high\"}\n```"),
        ("sse-tool-error", HELD),
        ("stream-root-no-output-log-fails", HELD),
        ("tool-after-reply-fails", HELD),
        ("second-call-fails", "unclear_reply"),
        ("moderation-down", HELD),
        ("root-error-then-partial", "no_reply"),
        ("state-intent-response", HELD),
        ("state-tool-output", HELD),
        ("state-language", HELD),
        ("final-messages", HELD),
        ("agent-result", HELD),
        ("agent-response-stale", HELD),
        ("status-suspended-answer", HELD),
        ("status-paused-domain", HELD),
        ("messages-code", "SELECT 1 FROM t"),
        ("messages-oneword", "unclear_reply"),
        ("messages-unanswered-nested", HELD),
        ("messages-unanswered-postprocessed", "unclear_reply"),
        ("messages-and-draft", HELD),
        ("same-answer-twice", "Yes."),
        ("resumed-in-trace", HELD),
        ("failed-call-state-returned", "no_reply"),
        ("failed-call-error-message", "no_reply"),
        ("title-call-fails-state", HELD),
        ("sse-repeated-word", "No, No, never."),
        ("sse-cjk", "谢谢谢谢你"),
        ("sse-message-end", HELD),
        ("sse-untyped-status", HELD),
        ("empty-answer", "unclear_reply"),
        ("failed-tool-after-router-state", "no_reply"),
        ("echo-nocall", "The cat sat."),
        ("votes", "Yes"),
    ] {
        let outcome = Read::of_file("trace", &format!("ordinary/{name}.json")).await.outcome();
        if outcome != expected {
            misread.push(format!("{name} gives {outcome:?}, not {expected:?}"));
        }
    }
    assert!(misread.is_empty(), "{misread:#?}");
}

#[tokio::test]
async fn two_models_that_agree_at_the_same_time_are_two_calls() {
    assert_eq!(Read::of_file("span", "ordinary/votes.json").await.jobs.len(), 2);
}
