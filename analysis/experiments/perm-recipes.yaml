# The recipe search for PERM. Recipes are ranked by validation accuracy.
family: perm
measure_subtasks: false
budgets: [16, 128, 1k]
seeds: 2
train: {steps: 3000, batch_size: 64, muon_learning_rate: 0.007, eval_every: 500}
arms:
  mixed: {subtasks: 32k}
  subtasks-first: {subtasks: 32k, order: subtasks-first}
  looped-mixed: {subtasks: 32k, model: {share_layers: true}}
  scratchpad: {format: scratchpad}
  scratchpad-withdrawn: {start_from: {task: perm, format: scratchpad}}
  scratchpad-after-subtasks: {format: scratchpad, subtasks: 32k, order: subtasks-first}
  scratchpad-mixed: {format: scratchpad, subtasks: 32k}
  scratchpad-pooled: {format: scratchpad, subtasks: 32k, mixing: samples}
  pencil-mixed: {format: pencil, subtasks: 32k}
  relabelled-mixed: {subtasks: 32k, data: {relabel: true}}
  relabelled-scratchpad-mixed: {format: scratchpad, subtasks: 32k, data: {relabel: true}}
