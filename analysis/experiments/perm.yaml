# The PERM study of docs/findings.md, with the fixed step limits that it was measured at.
family: perm
scale: laptop
sizes: {words: [4, 5]}
train: {steps: 4000, muon_learning_rate: 0.007, eval_every: 250}
search: {low: 200, high: 8k, max_runs: 8}
tasks:
  perm-pe: {train: {steps: 2000}}
  pem: {train: {steps: 2000}}
  perm: {search: {low: 2k, high: 64k, limit: 256k, max_runs: 8}}
arms:
  alone: {}
  # Twice the batch, so that PERM keeps its 32 samples a step.
  mixed:
    subtasks:
      perm-pe: {budget: 8k, weight: 0.33}
      pem: {budget: 8k, weight: 0.33}
      per: {budget: 8k, weight: 0.33}
    train: {batch_size: 64}
    baseline: alone
  aux-heads: {model: {aux_heads: true}}
  scratchpad: {format: scratchpad, search: {low: 500, high: 16k, max_runs: 8}}
  climber: {learner: climber, budgets: [1, 3], seeds: 8}
