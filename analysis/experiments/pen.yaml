# The PEN study of docs/findings.md. Direct training's fixed step limit follows from pen-pilot.yaml.
family: pen
scale: laptop
train: {steps: 3000, eval_every: 250}
search: {low: 100, high: 2k, max_runs: 8}
tasks:
  # Direct training stalls near 0.87 for thousands of steps.
  pen: {train: {steps: 16000}, search: {low: 4k, high: 64k, limit: 256k, max_runs: 8}}
arms:
  alone: {}
  mixed: {subtasks: 2k, mixing: samples}
  aux-heads: {model: {aux_heads: true}, search: {low: 2k, high: 32k, limit: 128k, max_runs: 8}}
  scratchpad: {format: scratchpad, train: {steps: 3000}, search: {low: 200, high: 4k, max_runs: 8}}
  climber: {learner: climber, budgets: [1, 3], seeds: 8}
  # The best of analysis/experiments/pen-recipes.yaml, without relabelling and with it, on fresh seeds.
  pencil-mixed:
    format: pencil
    subtasks: 2k
    train: {steps: 3000}
    seeds: [100]
    search: {low: 16, high: 512, max_runs: 10}
  relabelled-scratchpad-mixed:
    format: scratchpad
    subtasks: 2k
    data: {relabel: true}
    train: {steps: 3000}
    seeds: [100]
    search: {low: 2, high: 32, max_runs: 10}
    baseline: alone
