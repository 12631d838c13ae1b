# A pretrained model fine-tuned on polynomials, direct against a scratchpad: the setting of Nye et al. 2021.
# It needs the `llm` extra, and downloads 270 MB.
family: polynomial
model: {pretrained: HuggingFaceTB/SmolLM2-135M-Instruct}
# The cap is what a laptop can afford, and far too low for an N*. On a GPU, remove it.
train: {max_steps: 80, batch_size: 4, learning_rate: 2e-4, warmup_steps: 8, eval_every: 80}
data: {validation_size: 32, test_size: 200}
budgets: [32, 250]
seeds: 1
arms:
  direct: {}
  scratchpad: {format: scratchpad}
