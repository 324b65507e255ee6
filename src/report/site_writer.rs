//! The report on disk: `index.html` and the folder `adscope-report`. Nothing else in the target is touched, and an
//! earlier report stays whole until the new one is.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tempfile::TempDir;

const INDEX_HTML: &str = include_str!("site/index.html");
/// In every `index.html` that a report wrote.
const GENERATOR_META_TAG: &str = r#"<meta name="generator" content="adscope report">"#;
const ASSET_DIRECTORY: &str = "adscope-report";
/// Data is held until there is this much, since a lake's order is not that of the report's files.
const MAX_BUFFERED_BYTES: usize = 32 << 20;

macro_rules! assets {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("site/", $name)))),+] };
}
const ASSETS: [(&str, &str); 9] = assets![
    "style.css",
    "core.js",
    "charts.js",
    "overview.js",
    "videos.js",
    "timeline.js",
    "video.js",
    "evaluation.js",
    "app.js"
];

/// A report that is being written.
pub struct SiteWriter {
    output_directory: PathBuf,
    staging_directory: TempDir,
    write_buffers: Mutex<(HashMap<String, Vec<u8>>, usize)>,
}

impl SiteWriter {
    pub fn create(target: &Path) -> Result<Self> {
        let page = target.join("index.html");
        let ours = !page.exists() || fs::read_to_string(&page).is_ok_and(|page| page.contains(GENERATOR_META_TAG));
        ensure!(ours, "{} is not an adscope report and would be replaced: choose another folder", page.display());
        let draft = || {
            fs::create_dir_all(target)?;
            let mut builder = tempfile::Builder::new();
            let draft =
                builder.prefix(".adscope-report").permissions(Permissions::from_mode(0o777)).tempdir_in(target)?;
            fs::create_dir(draft.path().join("data")).map(|()| draft)
        };
        let draft = draft().with_context(|| format!("cannot write in {}", target.display()))?;
        Ok(Self { output_directory: target.to_owned(), staging_directory: draft, write_buffers: Mutex::default() })
    }

    /// Adds to a data file the value that the site's `stored(kind, key)` gives once that file is loaded.
    pub fn write_entry(&self, file: &str, kind: &str, key: usize, value: &impl Serialize) -> Result<()> {
        let mut call = format!("put(\"{kind}\",{key},").into_bytes();
        serde_json::to_writer(&mut call, value)?;
        call.extend(b");\n");
        let (files, bytes) = &mut *self.write_buffers.lock().unwrap();
        files.entry(file.to_owned()).or_default().extend(&call);
        *bytes += call.len();
        if *bytes > MAX_BUFFERED_BYTES {
            *bytes = 0;
            self.flush_buffers(files)?;
        }
        Ok(())
    }

    fn flush_buffers(&self, files: &mut HashMap<String, Vec<u8>>) -> Result<()> {
        files.drain().try_for_each(|(name, calls)| {
            let path = self.staging_directory.path().join(format!("data/{name}.js"));
            let appended = File::options().create(true).append(true).open(&path).and_then(|mut f| f.write_all(&calls));
            appended.with_context(|| format!("cannot write {}", path.display()))
        })
    }

    /// Puts the report in place, and gives its page.
    pub fn finish(self) -> Result<PathBuf> {
        self.flush_buffers(&mut self.write_buffers.lock().unwrap().0)?;
        let (folder, page) = (self.output_directory.join(ASSET_DIRECTORY), self.output_directory.join("index.html"));
        let replace = || {
            ASSETS.iter().try_for_each(|(name, text)| fs::write(self.staging_directory.path().join(name), text))?;
            let earlier = tempfile::tempdir_in(&self.output_directory)?;
            if folder.join("data/summary.js").exists() {
                fs::rename(&folder, earlier.path().join(ASSET_DIRECTORY))?;
            }
            fs::rename(self.staging_directory.path(), &folder)?;
            fs::write(&page, INDEX_HTML)
        };
        replace().with_context(|| format!("cannot write {}", folder.display()))?;
        Ok(page)
    }
}
