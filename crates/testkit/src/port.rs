//! Port numbers that no other test takes, even while their server is down for a restart.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A free TCP port on loopback, reserved until it is dropped.
pub struct Port {
    number: u16,
    /// Holding the UDP port of the same number tells other test processes to keep off.
    _claim: UdpSocket,
}

impl Port {
    /// Reserves one below the range that the kernel gives to outgoing connections.
    pub fn reserve() -> Self {
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        (0..1000).find_map(|_| claim(fastrand::u16(12_000..32_000))).expect("a free port")
    }

    /// Its number.
    pub fn number(&self) -> u16 {
        self.number
    }
}
