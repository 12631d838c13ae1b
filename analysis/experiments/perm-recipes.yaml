# The recipe search for PERM. Recipes are ranked by validation accuracy.
family: perm
measure_subtasks: false
budgets: [8, 256]
seeds: 1
sizes: {words: [4, 5]}
train: {steps: 4000, muon_learning_rate: 0.007, eval_every: 250}
arms:
  mixed: {subtasks: 8k}
  subtasks-first: {subtasks: 8k, order: subtasks-first}
  looped-mixed: {subtasks: 8k, model: {share_layers: true}}
  scratchpad: {format: scratchpad}
  scratchpad-withdrawn: {start_from: {task: perm, format: scratchpad}}
  scratchpad-after-subtasks: {format: scratchpad, subtasks: 8k, order: subtasks-first}
  scratchpad-mixed: {format: scratchpad, subtasks: 8k}
  scratchpad-pooled: {format: scratchpad, subtasks: 8k, mixing: samples}
  pencil-mixed: {format: pencil, subtasks: 8k}
