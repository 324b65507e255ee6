//! Text normalization for keyword matching and search: equivalent spellings normalize to the same words.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Whether `character` is tokenized as a word of its own, because its script does not separate words (or, in Korean,
/// suffixes) with spaces.
pub fn is_single_character_word(character: char) -> bool {
    matches!(character,
        '\u{0E00}'..='\u{0EFF}' // Thai, Lao
        | '\u{1000}'..='\u{109F}' // Burmese
        | '\u{1780}'..='\u{17FF}' // Khmer
        | '\u{3040}'..='\u{30FF}' // kana
        | '\u{3400}'..='\u{9FFF}' | '\u{20000}'..='\u{3FFFF}' // Han
        | '\u{AC00}'..='\u{D7AF}' // Hangul
    )
}

/// Returns the words of `text` separated by single spaces, in lowercase and Simplified Chinese, without accents,
/// apostrophes or punctuation.
pub fn normalize_text(text: &str) -> String {
    let lowercase = if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        let unaccented = text.nfkd().filter(|character| !matches!(character, '\u{0300}'..='\u{036F}'));
        fast2s::convert(&unaccented.nfc().flat_map(char::to_lowercase).collect::<String>())
    };
    let (mut words, mut is_word_boundary) = (String::with_capacity(lowercase.len()), false);
    for character in lowercase.chars().filter(|character| !matches!(character, '\'' | '’')) {
        if character.is_alphanumeric() || is_combining_mark(character) {
            if (is_word_boundary || is_single_character_word(character)) && !words.is_empty() {
                words.push(' ');
            }
            words.push(character);
            is_word_boundary = is_single_character_word(character);
        } else {
            is_word_boundary = true;
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spelling_variants_normalize_equally() {
        assert_eq!(normalize_text("  Coca-Cola®!"), "coca cola");
        assert_eq!(normalize_text("L’ORÉAL"), "loreal");
        assert_eq!(normalize_text("ＶＩＰ會員8折"), "vip 会 员 8 折");
        assert_eq!(normalize_text("슈퍼콘을"), "슈 퍼 콘 을");
        assert_eq!(normalize_text("स्वाद"), "स्वाद");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn normalized_text_is_single_space_separated(text in any::<String>()) {
            let words = normalize_text(&text);
            prop_assert_eq!(words.split_whitespace().collect::<Vec<_>>().join(" "), words);
        }
    }
}
