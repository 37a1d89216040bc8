//! Finds the queue that a delivery belongs in. A large job moves to its judge's queue before it is
//! scored, so that it takes neither prefetch nor memory from the jobs of other judges and
//! customers.

use juror_base::model::{JobState, JudgeQueue, Queue};
use juror_core::Hasher;
use juror_engine::pipeline::Pipeline;

use super::memory::{self, Memory, Reservation};

/// A customer with more large jobs than this in a worker is flooding, and further ones go to the
/// judge's flood queue. It is half of what a worker takes from one queue.
const QUIET_LARGE_JOBS: usize = 8;

/// Where a delivery should be scored from.
pub(super) struct Home<'a> {
    pub(super) queue: Queue,
    /// The memory that the job must wait for, if it is scored here.
    pub(super) reservation: Option<Reservation<'a>>,
}

impl<'a> Home<'a> {
    /// Finds a message's home. `state.queue` must be the queue that it came from.
    pub(super) async fn find(
        message: &[u8],
        state: &JobState,
        pipeline: &Pipeline,
        memory: &'a Memory,
    ) -> Self {
        let size = memory::size(message);
        if pipeline.policy(state).is_best_effort {
            return Self { queue: Queue::Shadow, reservation: memory.for_shadow_job(size) };
        }
        if !memory::is_large(size) {
            let reservation = memory.for_small_job(&state.queue, size);
            return Self { queue: state.queue.clone(), reservation };
        }
        let destination = Box::pin(pipeline.destination(message, state)).await;
        let owner = destination.as_ref().map_or(Hasher::new("no judge").finish(), |it| it.owner);
        let reservation = memory.for_large_job(owner, size);
        let is_flood = destination.as_ref().is_some_and(|it| it.has_customer)
            && reservation.owners_jobs > QUIET_LARGE_JOBS;
        let queue = match (&state.queue, destination) {
            // A rubric may have several judges, and the job stays with the one that it waits for.
            (Queue::Judge(own), _) if own.is_large => {
                Queue::Judge(JudgeQueue { is_flood: own.is_flood || is_flood, ..own.clone() })
            }
            (_, Some(destination)) => {
                Queue::Judge(JudgeQueue { judge: destination.judge, is_large: true, is_flood })
            }
            (_, None) => Queue::Large,
        };
        Self { queue, reservation: Some(reservation) }
    }
}
