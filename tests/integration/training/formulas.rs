//! Compares the paper's layers, losses and optimizers with an independent implementation of its formulas.

use adscope::analysis::trained::segmenter::TimeGrid;
use adscope::lake::rows::Scene;
use adscope::models::structuring::checkpoint::copy_into_variables;
use adscope::models::structuring::tagger::{self, DbofConfig, NextSoftDbof, SceneClassifier, SceneFrameBatch};
use adscope::models::structuring::tcn::{self, StepSequence, Tcn, TcnBatch};
use adscope::train::losses::Loss;
use adscope::train::segmenter::compute_targets;
use adscope::train::trainer::{LearningRateDecay, Optimizer, OptimizerKind, TrainingConfig};
use tch::Device::Cpu;
use tch::Tensor;
use tch::nn::VarStore;

use super::{assert_close, read_reference_tensors};

fn flatten_to_vec(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten(0, -1).try_into().unwrap()
}

#[test]
fn tcn_matches_reference_independently_of_batch() {
    let (expected, variables) = (read_reference_tensors("segmenter"), VarStore::new(Cpu));
    let config = tcn::TcnConfig { feature_dim: 6, auxiliary_dim: 2, channel_count: 4, dropout: 0.5 };
    let model = Tcn::new(&variables.root(), &config);
    copy_into_variables(&variables, &expected).unwrap();
    let video = StepSequence {
        features: flatten_to_vec(&expected["x"]),
        feature_indices: (0..45).collect(),
        auxiliary_features: flatten_to_vec(&expected["c"]),
    };
    let other =
        StepSequence { features: vec![50.0; 6], feature_indices: vec![0; 3], auxiliary_features: vec![-9.0; 6] };
    assert_close(
        &model.compute_logits(&TcnBatch::new([&video], &config, Cpu), false),
        &expected["logits"],
        1e-5,
        "unbatched logits",
    );
    let batched = model.compute_logits(&TcnBatch::new([&other, &video, &other], &config, Cpu), false);
    assert_close(&batched.narrow(0, 3, 45), &expected["logits"], 1e-5, "batched logits");
}

#[test]
fn first_and_last_step_of_scene_are_positive_targets() {
    let scenes =
        [(0.0, 1.7), (1.7, 4.0), (4.0, 6.1)].map(|(start_s, end_s)| Scene { start_s, end_s, ..Scene::default() });
    let grid = TimeGrid { steps_per_s: 2.0, uses_cuts: true, uses_similarity: true };
    assert_eq!(compute_targets(&grid, &scenes, 12), [1., 0., 0., 1., 1., 0., 0., 1., 1., 0., 0., 1.]);
}

#[test]
fn boundary_snaps_to_nearby_cut() {
    let grid = TimeGrid { steps_per_s: 2.0, uses_cuts: true, uses_similarity: true };
    let mut starts: Vec<_> = (0..20).map(|step| (f64::from(step) / 2.0 - 0.25, false)).collect();
    starts[5] = (2.12, true);
    let mut scores = [0.0; 20];
    [0, 3, 4, 12, 13, 19].into_iter().for_each(|step| scores[step] = 0.9);
    let boundaries = grid.decode_boundaries(&starts, &scores).into_iter().filter(|boundary| boundary.score > 0.5);
    assert_eq!(boundaries.map(|boundary| boundary.time_s).collect::<Vec<_>>(), [2.12, 6.25]);
}

#[test]
fn next_soft_dbof_matches_equations_3_to_5() {
    let (expected, variables) = (read_reference_tensors("dbof"), VarStore::new(Cpu));
    let dbof = NextSoftDbof::new(
        &variables.root(),
        DbofConfig { feature_dim: 5, expansion: 2, group_count: 3, cluster_count: 4 },
    );
    copy_into_variables(&variables, &expected).unwrap();
    let frames = SceneFrameBatch::new(&[&[1.0; 100], &flatten_to_vec(&expected["x"])], 5, Cpu);
    assert_close(&dbof.compute_soft_counts(frames.vectors(), &frames).get(1), &expected["y"], 1e-5, "y");
}

#[test]
fn scene_logits_are_independent_of_batch() {
    let (variables, _no_grad) = (VarStore::new(Cpu), tch::no_grad_guard());
    let visual = Some(DbofConfig { feature_dim: 5, expansion: 2, group_count: 3, cluster_count: 4 });
    let config =
        tagger::TaggerArchitecture { label_count: 3, visual, text_dim: Some(2), uses_prompts: true, dropout: 0.5 };
    let model = SceneClassifier::new(&variables.root(), &config);
    let generate_sine = |count: i64| (Tensor::arange(count, tch::kind::FLOAT_CPU) * 1.7).sin();
    for mut variable in variables.variables().into_values() {
        variable.copy_(&generate_sine(variable.numel() as i64).view_as(&variable));
    }
    let (short, long, text) =
        (flatten_to_vec(&generate_sine(10)), flatten_to_vec(&generate_sine(200)), generate_sine(4).view([2, 2]));
    let unbatched =
        model.compute_logits(Some(&SceneFrameBatch::new(&[&short], 5, Cpu)), Some(&text.narrow(0, 1, 1)), false);
    let batched = model.compute_logits(Some(&SceneFrameBatch::new(&[&long, &short], 5, Cpu)), Some(&text), false);
    assert_close(&batched.get(1), &unbatched, 1e-5, "logits");
}

#[test]
fn losses_match_reference() {
    let expected = read_reference_tensors("learning");
    for (loss, name) in [(Loss::Bce, "bce"), (Loss::Focal, "focal")] {
        assert_close(&loss.compute_batch_mean(&expected["logits"], &expected["targets"]), &expected[name], 1e-9, name);
    }
}

fn create_training_config(optimizer_kind: OptimizerKind, decay: Option<LearningRateDecay>) -> TrainingConfig {
    TrainingConfig {
        epoch_count: 1,
        batch_size: 1,
        seed: 0,
        optimizer: optimizer_kind,
        learning_rates: vec![0.01, 0.1],
        decay,
        weight_decay: 0.01,
        ema_decay: 0.9,
    }
}

#[test]
fn optimizers_and_ema_match_reference() {
    let expected = read_reference_tensors("learning");
    for (optimizer_kind, name) in [(OptimizerKind::Adam, "adam"), (OptimizerKind::Sgd { momentum: 0.9 }, "sgd")] {
        let variables = VarStore::new(Cpu);
        let get_initial_weights = |group: usize| expected["start"].get(group as i64);
        let weights = [0, 1]
            .map(|group| variables.root().set_group(group).var_copy(&group.to_string(), &get_initial_weights(group)));
        let mut optimizer = Optimizer::new(&variables, &create_training_config(optimizer_kind, None));
        (0..20).for_each(|step| optimizer.step(&(&weights[0] * &weights[1]).sin().sum(None), step, 0));
        let average = optimizer.with_ema_weights(|| Tensor::stack(&weights, 0));
        assert_close(&average, &expected[&format!("{name}_average")], 1e-5, "EMA weights");
        assert_close(&Tensor::stack(&weights, 0), &expected[name], 1e-5, name);
    }
}

#[test]
fn learning_rate_decays_to_min_rate() {
    let config = create_training_config(
        OptimizerKind::Adam,
        Some(LearningRateDecay { after_epoch: 2, factor: 0.5, min_rate: 0.02 }),
    );
    assert_eq!(
        [0, 1, 2, 3, 4, 5].map(|epoch| config.compute_learning_rate(1, epoch)),
        [0.1, 0.1, 0.05, 0.025, 0.02, 0.02]
    );
}
