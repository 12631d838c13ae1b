# PERM at laptop scale: a study of docs/findings.md.
family: perm
sizes: {words: [4, 5]}
train:
  max_steps: 16k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
search: {low: 1600, high: 5k, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}
tasks:
  perm-pe: {search: {low: 250, high: 1k, limit: 64k, precision: 2.5, min_runs: 5, max_runs: 8, parallel: 1}}
  pem: {search: &some {low: 500, high: 2k, limit: 64k, precision: 2.5, min_runs: 5, max_runs: 8, parallel: 1}}
  per: {search: *some}
arms:
  alone: {}
  # Half of each batch is PERM.
  mixed: {subtasks: {all: {budget: 2k, weight: 0.33}}}
  aux-heads: {model: {aux_heads: true}}
  scratchpad:
    format: scratchpad
    search: {low: 250, high: 1k, limit: 64k, precision: 2.5, min_runs: 5, max_runs: 6, parallel: 1}
  # Its seeds are fresh: none was used in choosing the recipe.
  renaming: {data: {relabel: true}, budgets: [800, 1600], seeds: [20], baseline: alone}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}
