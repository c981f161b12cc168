"""A plain RBM in PyTorch, trained by persistent contrastive divergence as the library's is."""

import torch

from pgbm_experiments.benchmark.timer import Workload
from pgbm_experiments.benchmark.workloads import RATE, Sizes, examples
from pgbm_jax import hardware


def rbm_epochs(sizes: Sizes, dtype: str) -> Workload:
    """Each round is an epoch, and gives the weights and the two biases. They stay in float32."""
    if hardware.is_accelerated() and not torch.cuda.is_available():
        raise ValueError("JAX has an accelerator that PyTorch cannot use. Install its CUDA build, or remove it.")
    device = torch.device("cuda" if hardware.is_accelerated() else "cpu")
    x = torch.from_numpy(examples(sizes)["v"]).to(device)
    weights = 0.02 * torch.randn(sizes.inputs, 2 * sizes.hidden, device=device)
    visible_bias, hidden_bias = (torch.zeros(size, device=device) for size in weights.shape)
    hidden = torch.zeros(sizes.batch, len(hidden_bias), device=device)
    while True:
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == "bfloat16", cache_enabled=False):
            for rows in torch.randperm(sizes.rows, device=device).split(sizes.batch):
                data = x[rows]
                positive = torch.sigmoid(data @ weights + hidden_bias)
                drawn = torch.bernoulli(torch.sigmoid(hidden @ weights.T + visible_bias))
                negative = torch.sigmoid(drawn @ weights + hidden_bias)
                hidden = torch.bernoulli(negative)
                weights.add_(data.T @ positive - drawn.T @ negative, alpha=RATE / sizes.batch)
                visible_bias += RATE * (data - drawn).mean(0)
                hidden_bias += RATE * (positive - negative).mean(0)
        if device.type == "cuda":
            torch.cuda.synchronize()
        yield weights, visible_bias, hidden_bias
