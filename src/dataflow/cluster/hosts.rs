//! Parses the host file: one unique address per process, ordered by process index.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::{Context, Result, bail, ensure};

/// Port for host file entries that specify none.
const DEFAULT_PORT: u16 = 2101;

/// Returns the `host:port` of each process. Blank lines and `#` comments are ignored.
pub fn parse_host_file(text: &str) -> Result<Vec<String>> {
    let (mut addresses, mut line_by_address) = (Vec::new(), HashMap::new());
    for (line, line_number) in text.split('\n').flat_map(|line| line.trim_end().split('\r')).zip(1..) {
        let line = line.split('#').next().unwrap_or_default().trim();
        if line.is_empty() {
            continue;
        }
        let address =
            parse_address(line).with_context(|| format!("line {line_number}: `{line}` is not HOST or HOST:PORT"))?;
        if let Some(first_line_number) = line_by_address.insert(address.clone(), line_number) {
            bail!("lines {first_line_number} and {line_number} both contain {address}: ports must be unique");
        }
        addresses.push(address);
    }
    ensure!(!addresses.is_empty(), "the file contains no host");
    Ok(addresses)
}

fn parse_address(line: &str) -> Option<String> {
    if let Ok(ip) = line.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Some(SocketAddr::new(ip, DEFAULT_PORT).to_string());
    }
    if let Ok(address) = line.parse::<SocketAddr>() {
        return (address.port() != 0).then(|| address.to_string());
    }
    let (name, port) = match line.split_once(':') {
        Some((name, port)) => (name, port.parse().ok()?),
        None => (line, DEFAULT_PORT),
    };
    let is_valid_name = !name.is_empty()
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "-._".contains(character));
    (is_valid_name && port != 0).then(|| format!("{}:{port}", name.to_ascii_lowercase()))
}

/// Returns the host part of an address from [`parse_host_file`].
pub fn strip_port(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host)
}

/// Binds a listener to `addresses[process_index]`.
pub fn bind_listener(addresses: &[String], process_index: usize) -> Result<TcpListener> {
    let own_address = &addresses[process_index];
    let describe_error =
        || format!("cannot listen on {own_address} as process {process_index} (check --process, or set --listen)");
    let mut socket_addresses: Vec<_> = own_address.to_socket_addrs().with_context(describe_error)?.collect();
    // Debian resolves the local hostname to 127.0.1.1, which peers on other hosts cannot reach.
    let is_hostname = strip_port(own_address) != "localhost" && own_address.parse::<SocketAddr>().is_err();
    if is_hostname && socket_addresses.iter().all(is_loopback) && addresses.iter().any(|other| is_remote(other)) {
        for address in &mut socket_addresses {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() });
        }
    }
    TcpListener::bind(&socket_addresses[..]).with_context(describe_error)
}

fn is_loopback(address: &SocketAddr) -> bool {
    address.ip().is_loopback()
}

fn is_remote(address: &str) -> bool {
    address.to_socket_addrs().is_ok_and(|mut resolved| resolved.any(|address| !is_loopback(&address)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_comments_line_endings_and_default_ports() {
        let hosts = parse_host_file("# leader\r\nGPU-0\r\n\r\n gpu-0:2102 # second\r10.0.0.3\n::1\n[::1]:7\n").unwrap();
        assert_eq!(hosts, ["gpu-0:2101", "gpu-0:2102", "10.0.0.3:2101", "[::1]:2101", "[::1]:7"]);
    }

    #[test]
    fn parse_error_names_the_line() {
        let format_error = |text| format!("{:#}", parse_host_file(text).unwrap_err());
        assert_eq!(format_error("a\nb slots=4"), "line 2: `b slots=4` is not HOST or HOST:PORT");
        assert_eq!(format_error("a:0"), "line 1: `a:0` is not HOST or HOST:PORT");
        assert_eq!(format_error("a\n\nA:2101"), "lines 1 and 3 both contain a:2101: ports must be unique");
        assert_eq!(format_error("# none\n"), "the file contains no host");
    }

    #[test]
    fn loopback_hosts_listen_on_loopback_only() {
        let listener = bind_listener(&["localhost:0".into(), "127.0.0.1:1".into()], 0).unwrap();
        assert!(is_loopback(&listener.local_addr().unwrap()));
    }
}
