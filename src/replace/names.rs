//! Compares the category, brand and attribute names of an inventory with those of a viewer profile.

/// Normalizes `name` for comparison: `Soft_Drink` becomes `soft drink`, `Woman` becomes `female`.
pub fn normalize_name(name: &str) -> String {
    let words = name.split(|c: char| c.is_whitespace() || c == '_' || c == '-').filter(|word| !word.is_empty());
    let normalized = words.collect::<Vec<_>>().join(" ").to_lowercase();
    match normalized.as_str() {
        "f" | "woman" | "women" => "female".into(),
        "m" | "man" | "men" => "male".into(),
        _ => normalized,
    }
}

/// Whether two category names are equal, ignoring a plural `s`.
pub fn is_same_category(left: &str, right: &str) -> bool {
    left.strip_suffix('s').unwrap_or(left) == right.strip_suffix('s').unwrap_or(right)
}
