//! Tests that local and S3 storage satisfy the same contract.

use std::io::{Read, Seek};

use adscope::lake::{Address, is_not_found};
use tempfile::TempDir;

use crate::support::s3::S3Server;

fn generate_random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

fn list_file_names(directory: &Address) -> Vec<String> {
    directory.list().unwrap().into_iter().map(|entry| entry.name).collect()
}

fn assert_store_contract(root: &Address) {
    let directory = root.join("corpus");
    let mut keys = ["a b+c.mp4", "100%25 &<\"'>.mp4", "广告/é?x=1#y.mp4", "tab\tand\u{1}.mp4", "deep/er/~*;,@$.ts"];
    for key in keys {
        directory.join(key).put(key.as_bytes()).unwrap();
    }
    root.join("corpus-2/other").put(b"").unwrap();
    keys.sort_unstable();
    assert_eq!(list_file_names(&directory), keys);
    for entry in directory.list().unwrap() {
        let file = directory.join(&entry.name);
        assert_eq!(file.get().unwrap(), entry.name.as_bytes());
        let stat_entry = file.stat().unwrap().unwrap();
        assert_eq!((stat_entry.size, stat_entry.modified, stat_entry.etag), (entry.size, entry.modified, entry.etag));
        root.store().copy(file.key(), root.join("copy").join(&entry.name).key()).unwrap();
    }
    assert_eq!(list_file_names(&root.join("copy")), keys);

    let missing = root.join("missing");
    assert!(is_not_found(&missing.get().unwrap_err()));
    assert_eq!((missing.stat().unwrap(), directory.stat().unwrap(), list_file_names(&missing).len()), (None, None, 0));
    missing.delete().unwrap();

    let (large, content) = (root.join("large"), generate_random_bytes((16 << 20) + 5));
    large.put(&content).unwrap();
    let length = content.len() as u64;
    assert_eq!(large.get_range(3..70_000).unwrap(), content[3..70_000]);
    assert_eq!(large.get_range(length - 2..length + 9).unwrap(), content[content.len() - 2..]);
    assert!(large.get_range(length + 1..length + 9).unwrap().is_empty());
    assert!(download_bytes(&large) == content);
    assert!(download_bytes(&root.join("corpus-2/other")).is_empty());

    let contested_file = root.join("claim");
    let successful_writers: Vec<u8> = std::thread::scope(|scope| {
        let contested_file = &contested_file;
        let writers: Vec<_> =
            (0..8).map(|n| scope.spawn(move || contested_file.put_if_absent(&[n]).unwrap().then_some(n))).collect();
        writers.into_iter().filter_map(|writer| writer.join().unwrap()).collect()
    });
    assert_eq!(successful_writers, contested_file.get().unwrap());
}

fn download_bytes(address: &Address) -> Vec<u8> {
    let (mut file, mut bytes) = (tempfile::tempfile().unwrap(), Vec::new());
    address.download(&mut file).unwrap();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    bytes
}

#[test]
fn local_store_satisfies_the_contract() {
    let directory = TempDir::new().unwrap();
    assert_store_contract(&Address::from_path(directory.path()).unwrap());
}

#[test]
fn s3_store_satisfies_the_contract_with_pagination_and_dropped_connections() {
    let server = S3Server::start();
    assert_store_contract(&server.address("contract"));
    let etag = server.address("contract/large").stat().unwrap().unwrap().etag.unwrap();
    assert!(etag.ends_with("-3"), "three parts, but the tag is {etag}");

    let (many_keys_prefix, keys) = (server.address("many"), Vec::from_iter((0..1005).map(|n| format!("{n:04} +"))));
    keys.iter().for_each(|key| many_keys_prefix.join(key).put(b"").unwrap());
    assert_eq!(list_file_names(&many_keys_prefix), keys);

    let proxy = server.start_proxy();
    proxy.disconnect_once_after(5 << 20);
    assert!(download_bytes(&proxy.address("contract/large")) == generate_random_bytes((16 << 20) + 5));
    proxy.disconnect_once_after(0);
    assert!(proxy.address("answer-lost").put_if_absent(b"mine").unwrap(), "the first attempt took effect");
    assert_eq!(proxy.disconnect_count(), 2);

    proxy.disconnect_after(0);
    let error = proxy.address("contract/large").stat().unwrap_err();
    assert!(
        format!("{error:#}").starts_with("cannot stat s3://bucket/contract/large: S3 cannot be reached"),
        "{error:#}"
    );
}

#[test]
fn addresses_parse_without_percent_decoding() {
    let parse_and_format =
        |text| Address::parse(text).map_or_else(|error| error.to_string(), |address| address.join("x").to_string());
    assert_eq!(parse_and_format("s3://bucket"), "s3://bucket/x");
    assert_eq!(parse_and_format("S3://bucket/a b%20/"), "s3://bucket/a b%20/x");
    assert_eq!(parse_and_format("/data/odd://name"), "/data/odd:/name/x");
    assert_eq!(
        parse_and_format("gs://bucket"),
        "gs:// addresses are not supported: expected a path or s3://bucket/key"
    );
    for invalid in ["s3://", "s3://key:secret@bucket/lake"] {
        assert!(parse_and_format(invalid).starts_with("an S3 address must start with a bucket name"));
    }
}
