# Multiplication of 2 by 4 digits, learned in six ways: a study of docs/findings.md.
# On a seed that the study does not use, 64,000 samples validated at 0.96 with this model and batch.
family: mul
model: {layers: 4, heads: 4}
train: {max_steps: 16k, batch_size: 128, eval_every: 500}
tune: {train.weight_decay: [0.1, 0.3]}    # `auto` would take three times as many trials
search: {low: 12500, high: 100k, limit: 400k, precision: 2, min_runs: 6, max_runs: 6, parallel: 1}
tasks:
  mul: {sizes: {digits: 4}}    # 810,000 problems
  # The sub-tasks have the sizes at which long multiplication poses them.
  dmul:
    sizes: {digits: 4}
    train: &small {batch_size: 64}
    search: {low: 640, high: 3200, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}
  add:
    sizes: {first_digits: [5, 6], digits: [1, 5]}
    train: *small
    search: &few {low: 2k, high: 12500, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}
arms:
  alone: {search: {low: 12500, high: 100k, limit: 400k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}}
  # Four fifths of each batch are MUL.
  mixed: {subtasks: {dmul: {budget: 4k, weight: 0.125}, add: {budget: 24k, weight: 0.125}}, baseline: alone}
  aux-heads: {model: {aux_heads: true}, baseline: alone}
  # A smaller batch, since each sample is longer.
  scratchpad: {format: scratchpad, train: {batch_size: 32}, search: *few, baseline: alone}
  # On seeds that the study does not use, `add` validated at 0.96 from 8k and at 0.99 from 24k.
  composer: {learner: composer, subtasks: {dmul: 4k, add: 24k}, budgets: [1, 2, 5, 10], seeds: 5, baseline: alone}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}
