//! Spot selection and the reasons in the plan.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixtures::{build_replace_command, write_recording_lake};
use crate::support::CommandAssertions;

/// Every spot has a `duration_s`, so planning opens no video.
const INVENTORY_CSV: &str = "\
spot_id,file,duration_s,category,brand,min_age,region,cap
sedan,spot.mp4,10,car,Aurora,,,1
truck,spot.mp4,10,Cars,Titan,,,
lager,spot.mp4,10,drink,Hopwell,18,,
cola,spot.mp4,10,drink,Fizz,,,
soap,spot.mp4,10,household,,,,
ferry,spot.mp4,10,travel,,,no,
loan,spot.mp4,10,finance,,,,
lost,gone.mp4,10,food,,,,
";
const VIEWER_TOML: &str = "age = 16\nregion = 'GB'\navoid = ['finance']\n\
    interests = { car = 3, drink = 1 }\nhistory = { soap = 1, truck = 1 }";

fn create_fixture() -> TempDir {
    let directory = TempDir::new().unwrap();
    ["news.ts", "spot.mp4"].iter().for_each(|name| std::fs::write(directory.path().join(name), name).unwrap());
    let breaks = [(10.0, 40.0, 0.9), (100.0, 120.0, 0.9), (200.0, 220.0, 0.6), (300.0, 315.0, 0.9)];
    write_recording_lake(directory.path(), "news.ts", 400.0, &breaks);
    directory
}

fn run_plan(command: &mut Command) -> Value {
    serde_json::from_str(&command.args(["--plan", "--json"]).assert_success()).unwrap()
}

fn extract_column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn plan_applies_targeting_frequency_caps_and_competitive_separation() {
    let directory = create_fixture();
    let plan = run_plan(&mut build_replace_command(directory.path(), "news.ts", INVENTORY_CSV, VIEWER_TOML));
    let breaks = &plan["breaks"];
    assert_eq!(extract_column(&breaks[0]["spots"], "spot_id"), json!(["sedan", "cola", "truck"]));
    assert_eq!(extract_column(&breaks[0]["spots"], "start_s"), json!([10.0, 20.0, 30.0]));
    assert_eq!(
        breaks[0]["spots"][2]["reasons"],
        json!(["the viewer is interested in car", "1 of at most 3 views used"])
    );
    assert_eq!(extract_column(&breaks[1]["spots"], "spot_id"), json!(["truck", "cola"]));
    assert_eq!(breaks[2]["kept"], "detection score 0.60 is below --min-score 0.7");
    assert_eq!(breaks[3]["kept"], "no sequence of the 2 eligible spots fills 90% of the break (--min-fill)");
    let missing_file_reason = format!("file not found: {}", directory.path().join("gone.mp4").display());
    assert_eq!(
        extract_column(&plan["left_out"], "reason"),
        json!([
            "age 16 is outside the targeted range",
            "targets region no",
            "the viewer avoids finance",
            missing_file_reason
        ])
    );
}

#[test]
fn input_format_variants_give_the_same_plan_and_invalid_inputs_are_rejected() {
    let directory = create_fixture();
    let root = directory.path();
    let expected_plan = run_plan(&mut build_replace_command(root, "news.ts", INVENTORY_CSV, VIEWER_TOML));
    let spreadsheet_csv =
        format!("\u{feff}Spring campaign\n\n{INVENTORY_CSV}").replace(',', ";").replace("min_age", "Min Age");
    let viewer = r#"{"age": 16, "region": "gb", "avoid": "Finance", "interests": {"Car": 3, "drink": 1},
        "history": ["soap", "truck"]}"#;
    assert_eq!(
        run_plan(&mut build_replace_command(root, "news.ts", &spreadsheet_csv.replace('\n', "\r\n"), viewer)),
        expected_plan
    );
    for (inventory, viewer, expected_message) in [
        (&*INVENTORY_CSV.replace("min_age", "mn_age"), VIEWER_TOML, "column 6 is `mn_age`; did you mean `min_age`?"),
        (
            &INVENTORY_CSV.replace(",18,", ",adult,"),
            VIEWER_TOML,
            "spots.csv, line 4: `min_age` is `adult`, not a number",
        ),
        (&INVENTORY_CSV.replace("cola,", "soap,"), VIEWER_TOML, "duplicate spot id `soap`"),
        (INVENTORY_CSV, "intrests = ['car']", "unknown key `intrests`; did you mean `interests`?"),
    ] {
        let (_, stderr) = build_replace_command(root, "news.ts", inventory, viewer).arg("--plan").assert_exit_code(2);
        assert!(stderr.contains(expected_message), "{stderr}");
    }
}

#[test]
fn breaks_apply_to_a_copied_file_but_not_to_a_modified_file() {
    let directory = create_fixture();
    let root = directory.path();
    std::fs::copy(root.join("news.ts"), root.join("copy.ts")).unwrap();
    assert_eq!(
        run_plan(&mut build_replace_command(root, "copy.ts", INVENTORY_CSV, VIEWER_TOML))["video_id"],
        "news.ts"
    );
    std::fs::write(root.join("copy.ts"), "NEWS.TS").unwrap();
    let (_, stderr) =
        build_replace_command(root, "copy.ts", INVENTORY_CSV, VIEWER_TOML).arg("--plan").assert_exit_code(1);
    assert!(stderr.contains("or was modified after indexing: run `adscope index` on it first"), "{stderr}");
}
