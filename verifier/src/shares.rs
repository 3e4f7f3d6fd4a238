//! Divides a limit among clients, so that none can crowd out the rest.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// An IPv4 address, or an IPv6 /64, in which one host can take any number of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Client(IpAddr);

impl From<IpAddr> for Client {
    fn from(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }
}

/// A client may hold half, rounded up, of what the others leave.
#[derive(Clone)]
pub(crate) struct Pool(Arc<Mutex<Holdings>>);

struct Holdings {
    free: usize,
    held: HashMap<Client, usize>,
}

/// It goes back to its pool when it is dropped.
pub(crate) struct Share {
    pool: Pool,
    client: Client,
    amount: usize,
}

impl Pool {
    pub fn new(total: usize) -> Self {
        Self(Arc::new(Mutex::new(Holdings { free: total, held: HashMap::new() })))
    }

    pub fn take(&self, client: Client, amount: usize) -> Option<Share> {
        let mut share = self.empty_share(client);
        share.grow(amount).then_some(share)
    }

    pub fn empty_share(&self, client: Client) -> Share {
        Share { pool: self.clone(), client, amount: 0 }
    }

    fn lock(&self) -> MutexGuard<'_, Holdings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Share {
    /// Whether the client may have this much more.
    #[must_use]
    pub fn grow(&mut self, amount: usize) -> bool {
        let mut holdings = self.pool.lock();
        let held = holdings.held.get(&self.client).copied().unwrap_or(0);
        let fits = held + amount <= (held + holdings.free).div_ceil(2);
        if fits {
            holdings.held.insert(self.client, held + amount);
            holdings.free -= amount;
            self.amount += amount;
        }
        fits
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut holdings = self.pool.lock();
        holdings.free += self.amount;
        if let Some(held) = holdings.held.remove(&self.client).filter(|&held| held > self.amount) {
            holdings.held.insert(self.client, held - self.amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(address: &str) -> Client {
        address.parse::<IpAddr>().unwrap().into()
    }

    #[test]
    fn each_client_leaves_as_much_as_it_takes_and_nothing_leaks() {
        let pool = Pool::new(16);
        let take_all = |host| std::iter::from_fn(|| pool.take(client(&format!("192.0.2.{host}")), 1)).collect();
        let shares: Vec<Vec<Share>> = (1..=6).map(take_all).collect();
        assert_eq!(shares.iter().map(Vec::len).collect::<Vec<_>>(), [8, 4, 2, 1, 1, 0]);
        drop(shares);
        assert!(pool.take(client("192.0.2.1"), 9).is_none());
        let holdings = pool.lock();
        assert_eq!((holdings.free, holdings.held.len()), (16, 0));
    }

    #[test]
    fn a_host_is_one_client_under_any_of_its_addresses() {
        assert_eq!(client("2001:db8:0:1::1"), client("2001:db8:0:1:ffff::2"));
        assert_ne!(client("2001:db8:0:1::1"), client("2001:db8:0:2::1"));
        assert_eq!(client("::ffff:192.0.2.1"), client("192.0.2.1"));
        assert_ne!(client("::ffff:192.0.2.1"), client("::ffff:192.0.2.2"));
    }
}
