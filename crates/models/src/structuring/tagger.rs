//! The scene tagger: NeXt-SoftDBoF over a scene's frames, a text embedding, and late fusion of their logits.
//!
//! The frames of a batch are concatenated without padding, so a scene's logits do not depend on the other scenes.

use serde::{Deserialize, Serialize};
use tch::{Device, Kind, Tensor, nn};

use super::standardizer::Standardizer;
use crate::layers::concat_on_device;

/// Index of the parameter group that uses the classifier's learning rate. All other variables are in group 0.
pub const CLASSIFIER_GROUP: usize = 1;

/// Dimensions of NeXt-SoftDBoF.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DbofConfig {
    /// N: length of a feature vector.
    #[serde(rename = "features")]
    pub feature_dim: i64,
    /// λ: expansion factor of the feature vector.
    pub expansion: i64,
    /// G: number of groups.
    #[serde(rename = "groups")]
    pub group_count: i64,
    /// K: number of clusters per group.
    #[serde(rename = "clusters")]
    pub cluster_count: i64,
}

/// Dimensions of a [`SceneClassifier`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaggerArchitecture {
    /// Number of classes.
    #[serde(rename = "labels")]
    pub label_count: i64,
    /// The visual branch, if any.
    #[serde(rename = "picture")]
    pub visual: Option<DbofConfig>,
    /// Length of a text embedding, if there is a text branch.
    #[serde(rename = "text")]
    pub text_dim: Option<i64>,
    /// Whether frames are also compared with a prompt embedding per label.
    #[serde(rename = "prompts")]
    pub uses_prompts: bool,
    /// Dropout probability before each classifier.
    pub dropout: f64,
}

/// The frame embeddings of a batch of scenes.
pub struct SceneFrameBatch {
    vectors: Tensor,
    scene_indices: Tensor,
    frame_counts: Tensor,
}

impl SceneFrameBatch {
    /// Concatenates `scenes`, each a flat list of vectors of length `dimension`, on `device`.
    pub fn new(scenes: &[&[f32]], dimension: i64, device: Device) -> Self {
        let frame_counts: Vec<_> = scenes.iter().map(|values| values.len() / dimension as usize).collect();
        let scene_indices: Vec<i64> = (0..)
            .zip(&frame_counts)
            .flat_map(|(scene_index, &frame_count)| std::iter::repeat_n(scene_index, frame_count))
            .collect();
        let frame_counts: Vec<_> = frame_counts.into_iter().map(|frame_count| frame_count.max(1) as f32).collect();
        Self {
            vectors: concat_on_device(scenes, 0, device).view([-1, dimension]),
            scene_indices: Tensor::from_slice(&scene_indices).to(device),
            frame_counts: Tensor::from_slice(&frame_counts).unsqueeze(1).to(device),
        }
    }

    /// The frame embeddings, one per row.
    pub fn vectors(&self) -> &Tensor {
        &self.vectors
    }

    /// Sums `values`, which has one row per frame, over the frames of each scene.
    fn sum_by_scene(&self, values: &Tensor) -> Tensor {
        values.new_zeros([self.frame_counts.size()[0], values.size()[1]], (values.kind(), values.device())).index_add(
            0,
            &self.scene_indices,
            values,
        )
    }

    fn average_by_scene(&self, values: &Tensor) -> Tensor {
        self.sum_by_scene(values) / &self.frame_counts
    }
}

fn create_linear(path: nn::Path, input_dim: i64, output_dim: i64, gain: f64) -> nn::Linear {
    let stdev = gain / (input_dim as f64).sqrt();
    let ws_init = if gain == 0.0 { nn::Init::Const(0.0) } else { nn::Init::Randn { mean: 0.0, stdev } };
    nn::linear(
        path,
        input_dim,
        output_dim,
        nn::LinearConfig { ws_init, bs_init: Some(nn::Init::Const(0.0)), bias: true },
    )
}

/// Soft assignment counts of frames to K clusters, summed over G attention-weighted groups.
pub struct NextSoftDbof {
    expand: nn::Linear,
    attention: nn::Linear,
    assignment: nn::Linear,
    config: DbofConfig,
}

impl NextSoftDbof {
    /// Creates randomly initialized variables under `path`.
    pub fn new(path: &nn::Path, config: DbofConfig) -> Self {
        let expanded_dim = config.expansion * config.feature_dim;
        Self {
            expand: create_linear(path / "expand", config.feature_dim, expanded_dim, 1.0),
            attention: create_linear(path / "attention", expanded_dim, config.group_count, 1.0),
            assignment: create_linear(
                path / "assignment",
                expanded_dim,
                config.group_count * config.cluster_count,
                1.0,
            ),
            config,
        }
    }

    /// Computes K soft counts per scene from `vectors`, which has one row per frame of `frames`.
    pub fn compute_soft_counts(&self, vectors: &Tensor, frames: &SceneFrameBatch) -> Tensor {
        let expanded = vectors.apply(&self.expand);
        let attention = expanded.apply(&self.attention).sigmoid().unsqueeze(2);
        let assignments = expanded
            .apply(&self.assignment)
            .view([-1, self.config.group_count, self.config.cluster_count])
            .softmax(2, None);
        frames.sum_by_scene(&(attention * assignments).sum_dim_intlist(1, false, None))
    }
}

/// The branch for frame embeddings.
pub struct VisualBranch {
    /// Standardizes frame embeddings.
    pub standardizer: Standardizer,
    /// One row per label: its prompt embedding multiplied by the logit scale.
    pub prompt_embeddings: Option<Tensor>,
    dbof: NextSoftDbof,
    classifier: nn::Linear,
}

/// The branch for OCR and speech text.
pub struct TextBranch {
    /// Standardizes text embeddings.
    pub standardizer: Standardizer,
    classifier: nn::Linear,
}

/// The tagger without its text encoder.
pub struct SceneClassifier {
    /// The branch for frame embeddings.
    pub visual: Option<VisualBranch>,
    /// The branch for OCR and speech text.
    pub text: Option<TextBranch>,
    /// Linear layer over the concatenated branch logits, initialized to their sum.
    pub fusion: nn::Linear,
    dropout: f64,
}

impl SceneClassifier {
    /// Creates newly initialized variables under `path`.
    pub fn new(path: &nn::Path, config: &TaggerArchitecture) -> Self {
        let (label_count, classifier_path) = (config.label_count, path.set_group(CLASSIFIER_GROUP));
        let visual = config.visual.map(|dbof| VisualBranch {
            standardizer: Standardizer::new(&(path / "picture_standard"), dbof.feature_dim),
            prompt_embeddings: config
                .uses_prompts
                .then(|| path.zeros_no_train("prompts", &[label_count, dbof.feature_dim])),
            dbof: NextSoftDbof::new(&(path / "bag"), dbof),
            classifier: create_linear(
                &classifier_path / "picture_classifier",
                dbof.cluster_count + dbof.feature_dim,
                label_count,
                0.0,
            ),
        });
        let text = config.text_dim.map(|dimension| TextBranch {
            standardizer: Standardizer::new(&(path / "text_standard"), dimension),
            classifier: create_linear(&classifier_path / "text_classifier", dimension, label_count, 0.0),
        });
        let branch_count = i64::from(visual.is_some()) + i64::from(config.uses_prompts) + i64::from(text.is_some());
        let mut fusion = create_linear(&classifier_path / "join", branch_count * label_count, label_count, 0.0);
        tch::no_grad(|| {
            fusion.ws.copy_(&Tensor::eye(label_count, (Kind::Float, path.device())).repeat([1, branch_count]))
        });
        Self { visual, text, fusion, dropout: config.dropout }
    }

    /// Returns one row of logits per scene. `frames` and `text` are required if the corresponding branch exists.
    pub fn compute_logits(&self, frames: Option<&SceneFrameBatch>, text: Option<&Tensor>, training: bool) -> Tensor {
        let mut logits = Vec::new();
        if let Some((visual, frames)) = self.visual.as_ref().zip(frames) {
            let vectors = visual.standardizer.apply(&frames.vectors);
            // Normalized by the frame count, so that the counts do not depend on scene length.
            let soft_counts = visual.dbof.compute_soft_counts(&vectors, frames) / &frames.frame_counts
                * visual.dbof.config.cluster_count;
            let soft_counts =
                soft_counts.layer_norm::<Tensor>([visual.dbof.config.cluster_count], None, None, 1e-5, false);
            let pooled = Tensor::cat(&[soft_counts, frames.average_by_scene(&vectors)], 1);
            logits.push(pooled.dropout(self.dropout, training).apply(&visual.classifier));
            if let Some(prompts) = &visual.prompt_embeddings {
                let prompt_logits = frames.average_by_scene(&frames.vectors).matmul(&prompts.tr());
                logits.push(&prompt_logits - prompt_logits.mean_dim(1, true, None));
            }
        }
        if let Some((branch, vectors)) = self.text.as_ref().zip(text) {
            logits.push(branch.standardizer.apply(vectors).dropout(self.dropout, training).apply(&branch.classifier));
        }
        Tensor::cat(&logits, 1).apply(&self.fusion)
    }
}
