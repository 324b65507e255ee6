use super::*;

const SUBMISSION: &str = r#"{"a.mp4": {"result": [
    {"segment": ["4.2", 9], "labels": [], "scores": []},
    {"segment": [0, 4.2], "labels": ["\u5bb6", "park"], "scores": ["9e-05", 0.5]}]}}"#;

fn parse_annotations(text: &str, role: AnnotationRole) -> Result<Annotations> {
    Annotations::from_bytes("file", text.into(), role)
}

fn parse_labels(text: &str) -> Result<LabelSet> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    LabelSet::read(file.path())
}

#[test]
fn all_formats_parse_to_the_same_segments() {
    let expected = [
        AnnotatedSegment { start_s: 0.0, end_s: 4.2, boundary_score: None, tags: vec![(0, 9e-5), (1, 0.5)] },
        AnnotatedSegment { start_s: 4.2, end_s: 9.0, ..AnnotatedSegment::default() },
    ];
    for text in [
        SUBMISSION,
        &format!("\u{feff}{SUBMISSION}"),
        "video_id,start_s,end_s,label,score\na.mp4,0,4.2,家,9e-05\na.mp4,4.2,9,,\na.mp4,0,4.2,park,0.5\n",
        "My run\n\nVideo;Start;End;Labels;Scores\r\na.mp4;0;4,2;家 | park;0.00009|.5\r\na.mp4;4,2;9;;\r\nTotal;4,2;13,2;;\r\n",
    ] {
        let annotations = parse_annotations(text, AnnotationRole::Predictions).unwrap();
        assert_eq!(annotations.labels.names(), ["家", "park"], "{text}");
        assert_eq!(Vec::from_iter(annotations.videos), [("a.mp4".into(), expected.to_vec())], "{text}");
    }
}

#[test]
fn parse_errors_name_the_video_and_field() {
    for (from, to, message) in [
        ("0.5", "NaN", "video `a.mp4`, `result[1].scores[1]`: expected value"),
        ("0.5", "\"nan\"", "video `a.mp4`, `result[1].scores[1]`: invalid value: string \"nan\", expected a number"),
        (", 0.5", "", "video `a.mp4`, `result[1].scores`: has 1 scores for 2 labels"),
        ("\"park\"", "7", "video `a.mp4`, `result[1].labels[1]`: invalid type: integer `7`"),
        ("\"4.2\", 9", "9", "video `a.mp4`, `result[0].segment`: needs a start and an end, not 1 values"),
        ("9]", "3]", "video `a.mp4`, `result[0].segment`: ends at 3, before its start at 4.2"),
        ("\"labels\": [], ", "", "video `a.mp4`, `result[0]`: missing field `labels`"),
        ("result", "annotations", "video `a.mp4`, `result`: is missing (this looks like truth)"),
        ("]}}", "]}, \"a.mp4\": {}}", "video `a.mp4`, is given twice"),
        ("]}]}}", "", "video `a.mp4`, `result[1].scores`: EOF while parsing"),
        ("]}}", "]}}{}", "trailing characters"),
    ] {
        let error =
            format!("{:#}", parse_annotations(&SUBMISSION.replace(from, to), AnnotationRole::Predictions).unwrap_err());
        assert!(error.starts_with(&format!("file: {message}")), "{error}");
    }
    let error = parse_annotations("video,start,end,label,score\na.mp4,0,1,home,high\n", AnnotationRole::Predictions)
        .unwrap_err();
    assert_eq!(error.to_string(), "file, line 2: `score` is `high`, not a number (video `a.mp4`)");
}

#[test]
fn unknown_labels_are_counted_or_rejected() {
    let list: LabelSet = ["home", "park"].into_iter().collect();
    let mut truth =
        parse_annotations("video,start,end,labels\na,0,1,beach|Park\na,1,2,beach\n", AnnotationRole::GroundTruth)
            .unwrap();
    let error = truth.ensure_known_labels(&list).unwrap_err().to_string();
    assert!(error.starts_with("video `a`, `labels` of the scene at 0 s: `beach` is not in the label list"), "{error}");
    assert_eq!(truth.remap_labels(&list).unwrap(), [("beach".to_owned(), 2)].into());
    assert_eq!(truth.videos["a"][0].tags, [(1, 1.0)]);
    let mut joined =
        parse_annotations("video,start,end,labels\na,0,1,home; park\n", AnnotationRole::GroundTruth).unwrap();
    assert!(joined.remap_labels(&list).unwrap_err().to_string().contains("separate them with `|`"));
}

#[test]
fn all_label_list_formats_parse() {
    for text in [
        "home\nname\n\nfast food\n",
        "name\t1\r\nhome\t0\r\nfast food\t2",
        "My labels\n\nhome,0.0\nname,1.0\nfast food,2.0",
        "home 0\nname 1\nfast food 2",
        "\u{feff}Label\nhome\n\"name\"\nfast food",
        "id;label;group\n0;home;place\n1;name;\n2;fast food;\n",
    ] {
        assert_eq!(parse_labels(text).unwrap().names(), ["home", "name", "fast food"], "{text}");
    }
    assert_eq!(parse_labels("label,group\nhome,place\npark,PLACE").unwrap().group(1), "place");
    assert!(parse_labels("home\nhome").unwrap_err().to_string().ends_with("`home` is listed twice"));
    assert!(parse_labels("\n").unwrap_err().to_string().ends_with("the label list is empty"));
}

#[test]
fn taac_label_list_is_assigned_groups() {
    let lines: Vec<_> = (1..82).map(|id| format!("label{id}\t{id}")).collect();
    let list = parse_labels(&format!("场景-其他\t0\n{}", lines.join("\n"))).unwrap();
    assert_eq!([22, 23, 47, 48].map(|id| list.group(id)), ["place", "presentation", "presentation", "style"]);
}
