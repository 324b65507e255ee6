//! The bundled job files and the page that documents every key.

use adscope::job::Job;

use crate::support::get_repository_path;

#[test]
fn every_bundled_job_file_loads() {
    let files = std::fs::read_dir(get_repository_path("jobs")).unwrap().map(|entry| entry.unwrap().path());
    let jobs: Vec<_> = files
        .filter(|file| file.extension().is_some_and(|extension| extension == "toml"))
        .map(|file| Job::load(&file).unwrap())
        .collect();
    assert!(jobs.len() >= 3);
}

#[test]
fn manual_has_every_key_with_its_default_and_no_other() {
    let manual = std::fs::read_to_string(get_repository_path("docs/job-file.md")).unwrap();
    let defaults = super::parse_json(&serde_json::to_string(&Job::default()).unwrap());
    for (name, keys) in defaults.as_object().unwrap() {
        let section = manual.split("\n## ").find(|section| section.starts_with(&format!("`[{name}]`")));
        let rows =
            section.unwrap_or_else(|| panic!("no section [{name}]")).lines().filter(|line| line.starts_with("| `"));
        let documented = rows.map(|row| {
            let cells: Vec<_> = row.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
            (
                cells[1].to_owned(),
                if cells[2] == "none" { serde_json::Value::Null } else { super::parse_json(cells[2]) },
            )
        });
        assert_eq!(&serde_json::Value::from_iter(documented), keys, "[{name}]");
    }
}

#[test]
fn paths_are_relative_to_the_job_file_directory() {
    let directory = tempfile::TempDir::new().unwrap();
    let file = directory.path().join("job.toml");
    std::fs::write(&file, "\u{feff}[scenes]\r\ncheckpoints = ['models/segmenter']\r\n").unwrap();
    assert_eq!(Job::load(&file).unwrap().scenes.checkpoints, [directory.path().join("models/segmenter")]);
    std::fs::write(&file, "[scenes]\nthreshold = 50\n").unwrap();
    assert!(
        format!("{:#}", Job::load(&file).unwrap_err()).contains("job.toml, [scenes]: `threshold` must be from 0 to 1")
    );
}
