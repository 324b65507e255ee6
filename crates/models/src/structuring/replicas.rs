//! One replica of a model per device, with calls balanced across the devices.
//!
//! A replica is loaded by the first call that is routed to its device, and at most once.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use tch::Device;

use crate::lazy::FallibleOnceLock;

/// Lazily loaded replicas of a model of type `T`. Several threads may use one replica concurrently.
pub struct DeviceReplicas<T> {
    replicas: Vec<(Device, FallibleOnceLock<T>)>,
    balancer: Mutex<LoadBalancer>,
}

struct LoadBalancer {
    /// Number of calls in flight on each replica.
    in_flight_counts: Vec<usize>,
    /// The replica that is preferred in a tie.
    next_index: usize,
}

/// Counts a call as in flight until dropped, which includes unwinding.
struct InFlightCall<'a> {
    balancer: &'a Mutex<LoadBalancer>,
    replica_index: usize,
}

impl<T> DeviceReplicas<T> {
    /// Creates an unloaded replica for each of `devices`, which must not be empty.
    pub fn new(devices: &[Device]) -> Self {
        Self {
            replicas: devices.iter().map(|&device| (device, FallibleOnceLock::default())).collect(),
            balancer: Mutex::new(LoadBalancer { in_flight_counts: vec![0; devices.len()], next_index: 0 }),
        }
    }

    /// Calls `run` on the replica with the fewest calls in flight, breaking ties round-robin. `load` builds that
    /// replica if this is its first call.
    pub fn with_replica<R>(
        &self,
        load: impl FnOnce(Device) -> Result<T>,
        run: impl FnOnce(&T) -> Result<R>,
    ) -> Result<R> {
        let call = InFlightCall::start(&self.balancer);
        let (device, replica) = &self.replicas[call.replica_index];
        run(replica.get_or_try_init(|| load(*device))?)
    }
}

impl<'a> InFlightCall<'a> {
    fn start(balancer: &'a Mutex<LoadBalancer>) -> Self {
        let LoadBalancer { in_flight_counts, next_index } = &mut *lock_balancer(balancer);
        let candidates = (*next_index..in_flight_counts.len()).chain(0..*next_index);
        let replica_index = candidates.min_by_key(|&index| in_flight_counts[index]).expect("`devices` is not empty");
        in_flight_counts[replica_index] += 1;
        *next_index = replica_index + 1;
        Self { balancer, replica_index }
    }
}

impl Drop for InFlightCall<'_> {
    fn drop(&mut self) {
        lock_balancer(self.balancer).in_flight_counts[self.replica_index] -= 1;
    }
}

fn lock_balancer(balancer: &Mutex<LoadBalancer>) -> MutexGuard<'_, LoadBalancer> {
    balancer.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use anyhow::{anyhow, ensure};
    use tch::Device::Cuda;

    use super::*;

    /// Creates replicas whose value is their own device, so that no GPU is needed.
    fn create_replicas(gpu_count: usize) -> DeviceReplicas<Device> {
        DeviceReplicas::new(&(0..gpu_count).map(Cuda).collect::<Vec<_>>())
    }

    fn select_device(replicas: &DeviceReplicas<Device>) -> Device {
        replicas.with_replica(Ok, |&device| Ok(device)).unwrap()
    }

    #[test]
    fn sequential_calls_rotate_and_load_each_replica_once_on_first_use() {
        let (replicas, loaded_devices) = (create_replicas(3), RefCell::new(Vec::new()));
        let load = |device| {
            loaded_devices.borrow_mut().push(device);
            Ok(device)
        };
        for call_index in 0..7 {
            assert_eq!(loaded_devices.borrow().len(), call_index.min(3));
            assert_eq!(replicas.with_replica(load, |&device| Ok(device)).unwrap(), Cuda(call_index % 3));
        }
        assert_eq!(loaded_devices.into_inner(), [0, 1, 2].map(Cuda));
    }

    #[test]
    fn busy_replica_is_skipped_until_its_call_returns() {
        let replicas = create_replicas(3);
        let nested_devices = replicas.with_replica(Ok, |_| Ok([(); 4].map(|()| select_device(&replicas))));
        assert_eq!(nested_devices.unwrap(), [1, 2, 1, 2].map(Cuda));
        assert_eq!(select_device(&replicas), Cuda(0));
    }

    #[test]
    fn failed_call_releases_its_replica() {
        let replicas = create_replicas(2);
        assert!(replicas.with_replica(Ok, |_| Err::<(), _>(anyhow!("out of memory"))).is_err());
        assert_eq!([(); 2].map(|()| select_device(&replicas)), [1, 0].map(Cuda));
    }

    #[test]
    fn load_error_is_reported_only_for_its_device() {
        let replicas = create_replicas(2);
        let load = |device| {
            ensure!(device != Cuda(0), "out of memory");
            Ok(device)
        };
        let results =
            [(); 2].map(|()| replicas.with_replica(load, |&device| Ok(device)).map_err(|error| error.to_string()));
        assert_eq!(results, [Err("out of memory".into()), Ok(Cuda(1))]);
    }
}
