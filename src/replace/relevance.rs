//! Decides whether a spot is eligible for a viewer and scores its relevance. Each factor of the score adds a reason.

use super::inventory::{InventorySpot, Targeting};
use super::viewer::ViewerProfile;

/// Score of a spot with no matching interest or targeting. The viewer's highest-weighted interest adds 1.
const BASE_SCORE: f64 = 0.2;
/// Added if the spot targets the viewer's age, gender or region.
const TARGETING_BONUS: f64 = 0.3;
/// Score multiplier per previous view.
const REPEAT_VIEW_DECAY: f64 = 0.6;

/// A relevance score and its factors as text.
pub struct RelevanceScore {
    pub score: f64,
    pub reasons: Vec<String>,
}

/// Scores `spot` for a `viewer` with `view_count` previous views of it. The error is the exclusion reason.
pub fn score_relevance(
    spot: &InventorySpot,
    viewer: &ViewerProfile,
    view_count: f64,
    default_cap: f64,
) -> Result<RelevanceScore, String> {
    spot.load_error.clone().map_or(Ok(()), Err)?;
    if let Some(name) = viewer.blocked_names.iter().find(|name| spot.matches_category_or_brand(name)) {
        return Err(format!("the viewer avoids {name}"));
    }
    let matched_attributes = match_targeting(&spot.targeting, viewer)?;
    let frequency_cap = spot.frequency_cap.unwrap_or(default_cap);
    if view_count >= frequency_cap {
        return Err(format!("frequency cap of {frequency_cap} reached"));
    }
    if spot.weight == 0.0 {
        return Err("weight is 0".into());
    }

    let (mut score, mut reasons) = (BASE_SCORE, Vec::new());
    let max_weight = viewer.interests.values().copied().fold(0.0, f64::max);
    let interests =
        viewer.interests.iter().filter(|(name, weight)| **weight > 0.0 && spot.matches_category_or_brand(name));
    if let Some((name, weight)) = interests.max_by(|left, right| left.1.total_cmp(right.1)) {
        score += weight / max_weight;
        reasons.push(format!("the viewer is interested in {name}"));
    }
    if !matched_attributes.is_empty() {
        score += TARGETING_BONUS;
        reasons.push(format!("targets the viewer's {}", matched_attributes.join(" and ")));
    }
    if reasons.is_empty() {
        reasons.push("untargeted filler".into());
    }
    if spot.weight != 1.0 {
        reasons.push(format!("weight {}", spot.weight));
    }
    reasons.push(if view_count == 0.0 {
        "no previous views".into()
    } else {
        format!("{view_count} of at most {frequency_cap} views used")
    });
    Ok(RelevanceScore { score: score * spot.weight * REPEAT_VIEW_DECAY.powf(view_count), reasons })
}

/// Returns the names of the viewer's attributes that `targeting` matches. The error is the first failed constraint.
fn match_targeting(targeting: &Targeting, viewer: &ViewerProfile) -> Result<Vec<&'static str>, String> {
    let Targeting { min_age, max_age, genders, regions, languages } = targeting;
    let mut matched_attributes = Vec::new();
    if min_age.is_some() || max_age.is_some() {
        let age_range = min_age.unwrap_or(0.0)..=max_age.unwrap_or(f64::INFINITY);
        match viewer.age {
            None => return Err("targets an age range, but the viewer's age is unknown".into()),
            Some(age) if !age_range.contains(&age) => return Err(format!("age {age} is outside the targeted range")),
            Some(_) => matched_attributes.push("age"),
        }
    }
    let attributes = [
        ("gender", genders, viewer.gender.as_slice()),
        ("region", regions, viewer.region.as_slice()),
        ("language", languages, &viewer.languages[..]),
    ];
    for (name, targeted_values, viewer_values) in
        attributes.into_iter().filter(|(_, targeted_values, _)| !targeted_values.is_empty())
    {
        // `en gb` matches `en`.
        let matches_value =
            |value: &String, target: &String| value == target || value.starts_with(&format!("{target} "));
        if !viewer_values.iter().any(|value| targeted_values.iter().any(|target| matches_value(value, target))) {
            let suffix = if viewer_values.is_empty() { ", but the viewer's is unknown" } else { "" };
            return Err(format!("targets {name} {}{suffix}", targeted_values.join(" or ")));
        }
        // Language is a constraint only and earns no bonus.
        matched_attributes.extend((name != "language").then_some(name));
    }
    Ok(matched_attributes)
}
