//! Many large requests at once.

use futures_util::future::join_all;
use juror_tests::{Span, export_as_protobuf};

use super::{Stored, assert_server_below, on_both};

const PROTOBUF: (&str, &str) = ("content-type", "application/x-protobuf");
const RULE: &str = "[[rules]]\nrubrics = ['any']\nscope = 'trace'\nidle_seconds = 3600";

/// So many traces of 100 small spans. Exports in protobuf can be joined end to end.
fn export(traces: usize) -> Vec<u8> {
    let name = "a step ".repeat(24);
    let trace = |trace| Vec::from_iter((1..=100).map(|number| Span::new(trace, number, &name)));
    (2..traces + 2).flat_map(|number| export_as_protobuf(&trace(number))).collect()
}

#[tokio::test]
async fn spans_that_are_stored_in_parts_all_arrive_once() {
    for Stored { project, .. } in on_both(RULE).await {
        let intake = project.intake().await;
        for _ in 0..2 {
            assert_eq!(intake.send("/v1/traces", &[PROTOBUF], Some(export(30))).await.0, 200);
        }
        assert_eq!(intake.metric("juror_intake_spans_kept_total").await, 3000.0);
    }
}

#[tokio::test]
#[ignore = "slow: run `make test-slow`"]
async fn at_scale_large_requests_wait_or_are_told_to_retry_and_small_ones_get_through() {
    let body = export(505);
    assert!(body.len() > 11_000_000, "{}", body.len());
    for (Stored { project, .. }, requests) in on_both(RULE).await.into_iter().zip([16, 160]) {
        let intake = project.intake().await;
        let send = async |_| intake.send("/v1/traces", &[PROTOBUF], Some(body.clone())).await.0;
        let small = async {
            for number in 2..50 {
                intake.export(&[Span::new(1, number, "step")]).await;
                assert_eq!(intake.get("/healthz").await.0, 200);
            }
        };
        let (statuses, ()) = tokio::join!(join_all((0..requests).map(send)), small);
        assert_server_below(&format!("{requests} requests"), &intake, 700);
        assert!(statuses.contains(&200), "{statuses:?}");
        assert!(statuses.iter().all(|status| [200, 503].contains(status)), "{statuses:?}");
    }
}
