//! The autoscaler's settings in `deploy/`.

use juror_tests::{Project, budget};

const SCALING: &str = include_str!("../../deploy/kubernetes/scaling.yaml");

#[tokio::test]
async fn a_worker_with_no_judge_declares_each_queue_that_the_autoscaler_watches() {
    let project = Project::empty();
    project.configure(&budget(1.0));
    let (_worker, queues) = (project.worker().await, project.queues().await);
    let watched = Vec::from_iter(SCALING.split("queueName: juror.").skip(1));
    assert!(watched.len() >= 3);
    for rest in watched {
        assert_eq!(queues.depth(rest.split(',').next().unwrap()).await, 0);
    }
}
