//! The visual, OCR and speech content of a video, and its scenes.

crate::table! {
    /// A sequence of frames between two cuts. Shots partition the video.
    pub struct Shot in "shots" {
        /// Start, in seconds from the first displayed frame.
        pub start_s: f64,
        /// End, in seconds from the first displayed frame.
        pub end_s: f64,
        /// The transition into the shot: `start`, `cut`, `fade` or `dissolve`.
        pub transition: String,
    }
}

crate::table! {
    /// A keyframe, selected by content. Every shot has at least one.
    pub struct Frame in "frames" {
        /// Presentation time, in seconds from the first displayed frame.
        pub time_s: f64,
        /// The L2-normalized image embedding.
        pub embedding: Vec<f32>,
        /// The model that computed the embedding.
        pub model: String,
    }
}

crate::table! {
    /// A frame sampled at a fixed rate and embedded by an additional backbone.
    pub struct Feature in "features" {
        /// Presentation time, in seconds from the first displayed frame.
        pub time_s: f64,
        /// The L2-normalized image embedding.
        pub embedding: Vec<f32>,
        /// The backbone that computed the embedding.
        pub model: String,
    }
}

crate::table! {
    /// A line of on-screen text, over the interval in which it is visible.
    pub struct TextLine in "ocr" {
        /// Start, in seconds from the first displayed frame.
        pub start_s: f64,
        /// End, in seconds from the first displayed frame.
        pub end_s: f64,
        /// The recognized text.
        pub text: String,
        /// Mean probability of its characters.
        pub confidence: f32,
        /// Left, top, right and bottom, as fractions of the frame's width and height.
        pub r#box: Vec<f32>,
    }
}

crate::table! {
    /// A phrase of speech.
    pub struct Utterance in "speech" {
        /// Start, in seconds from the first displayed frame.
        pub start_s: f64,
        /// End, in seconds from the first displayed frame.
        pub end_s: f64,
        /// The transcript; Chinese is in Simplified characters.
        pub text: String,
        /// The spoken language as a Whisper language code, such as `en`.
        pub language: String,
        /// Geometric mean of the probabilities of its tokens.
        pub confidence: f32,
    }
}

crate::table! {
    /// A thumbnail of a shot, for reports.
    pub struct Thumbnail in "thumbnails" {
        /// Presentation time, in seconds from the first displayed frame.
        pub time_s: f64,
        /// The Base64-encoded JPEG image.
        pub jpeg: String,
    }
}

crate::table! {
    /// A sequence of related shots. Scenes partition the video.
    pub struct Scene in "scenes" {
        /// Zero-based index of the scene in the video.
        pub scene: i32,
        /// Start, in seconds from the first displayed frame.
        pub start_s: f64,
        /// End, in seconds from the first displayed frame.
        pub end_s: f64,
        /// Confidence of the boundary at its start; 1 for the first scene.
        pub boundary_score: f32,
    }
}

crate::table! {
    /// A label of a scene.
    pub struct Tag in "tags" {
        /// Zero-based index of the scene in the video.
        pub scene: i32,
        /// The label's name in the taxonomy.
        pub label: String,
        /// The label's group in the taxonomy.
        pub label_group: String,
        /// Confidence from 0 to 1, comparable between scenes.
        pub score: f32,
    }
}
