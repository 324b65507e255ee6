"""PyTorch equivalents of the segmenter and the tagger, which have no public implementation. Both return logits."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

EMBEDDING_SIZE, BOUNDARY_FEATURE_COUNT, HIDDEN_SIZE = 768, 10, 64
EXPANDED_SIZE, GROUP_COUNT, CLUSTER_COUNT = 2 * EMBEDDING_SIZE, 4, 256
Batch = dict[str, Tensor]


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.projection = nn.Linear(EMBEDDING_SIZE + BOUNDARY_FEATURE_COUNT, HIDDEN_SIZE)
        self.dilated_convolutions = nn.ModuleList(
            nn.Conv1d(HIDDEN_SIZE, HIDDEN_SIZE, 3, padding=dilation, dilation=dilation) for dilation in [1, 2, 4, 8] * 2
        )
        self.output_convolution = nn.Conv1d(HIDDEN_SIZE, HIDDEN_SIZE, 3, padding=1)
        self.classifier = nn.Linear(HIDDEN_SIZE, 1)

    def forward(self, batch: Batch) -> Tensor:
        mask = batch["mask"][:, None]
        hidden = self.projection(batch["steps"]).transpose(1, 2) * mask
        for convolution in self.dilated_convolutions:
            hidden = hidden + convolution(hidden).relu() * mask
        hidden = self.output_convolution(hidden).relu().transpose(1, 2)
        return self.classifier(functional.dropout(hidden, training=self.training))[..., 0]


class Tagger(nn.Module):
    def __init__(self, label_count: int, bert: Any) -> None:  # noqa: ANN401
        super().__init__()
        self.expansion = nn.Linear(EMBEDDING_SIZE, EXPANDED_SIZE)
        self.attention = nn.Linear(EXPANDED_SIZE, GROUP_COUNT)
        self.assignment = nn.Linear(EXPANDED_SIZE, GROUP_COUNT * CLUSTER_COUNT)
        self.visual_classifier = nn.Linear(CLUSTER_COUNT + EMBEDDING_SIZE, label_count)
        self.bert, self.text_classifier = bert, bert and nn.Linear(bert.config.hidden_size, label_count)
        self.fusion = nn.Linear(label_count * (2 if bert else 1), label_count)

    def forward(self, batch: Batch) -> Tensor:
        frames, mask = batch["frames"], batch["mask"][..., None]
        expanded = self.expansion(frames)
        assignments = self.assignment(expanded).unflatten(2, (GROUP_COUNT, CLUSTER_COUNT)).softmax(3)
        cluster_counts = (self.attention(expanded).sigmoid()[..., None] * assignments).sum(2)
        pooled = (torch.cat([cluster_counts, frames], 2) * mask).sum(1) / mask.sum(1)
        logits = [self.visual_classifier(functional.dropout(pooled, training=self.training))]
        if self.bert:
            with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
                cls_output = self.bert(batch["token_ids"], attention_mask=batch["token_ids"] > 0)[0][:, 0]
            logits.append(self.text_classifier(functional.dropout(cls_output.float(), training=self.training)))
        return self.fusion(torch.cat(logits, 1))
