//! IAB VMAP 1.0: the ad insertion points of a video.

use std::fmt::Write;

use quick_xml::escape::escape;

use super::names::encode_url_component;
use super::time::format_timestamp;
use crate::lake::rows::Break;

/// Formats one `AdBreak` per break. `ad_tag` is a VAST URL with `{video}`, `{break}` and `{duration}` placeholders.
pub fn format_vmap(video_id: &str, breaks: &[Break], ad_tag: Option<&str>) -> String {
    let mut text = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    text.push_str("<vmap:VMAP xmlns:vmap=\"http://www.iab.net/videosuite/vmap\" version=\"1.0\">\n");
    for (ad_break, number) in breaks.iter().zip(1..) {
        let (offset, length_s) = (format_timestamp(ad_break.start_s, '.'), ad_break.end_s - ad_break.start_s);
        let _ = writeln!(text, r#"  <vmap:AdBreak timeOffset="{offset}" breakType="linear" breakId="break-{number}">"#);
        if let Some(ad_tag) = ad_tag {
            let address =
                ad_tag.replace("{break}", &number.to_string()).replace("{duration}", &format!("{length_s:.0}"));
            let address = address.replace("{video}", &encode_url_component(video_id)).replace(char::is_control, "");
            let _ = writeln!(
                text,
                r#"    <vmap:AdSource id="source-{number}" allowMultipleAds="true" followRedirects="true">
      <vmap:AdTagURI templateType="vast3">{}</vmap:AdTagURI>
    </vmap:AdSource>"#,
                escape(address)
            );
        }
        let _ = writeln!(
            text,
            r#"    <vmap:Extensions>
      <vmap:Extension type="adscope"><Duration>{}</Duration><Score>{:.3}</Score></vmap:Extension>
    </vmap:Extensions>
  </vmap:AdBreak>"#,
            format_timestamp(length_s, '.'),
            ad_break.score
        );
    }
    text + "</vmap:VMAP>\n"
}
