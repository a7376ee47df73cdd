"""A step's time and the peak memory of `kerasish.hub`, over those of the `transformers` Trainer.

python benchmarks/pretrained.py [classifier] [lora]

Each side runs in a process of its own, on the same preset and the same batches in the same order,
with Adam, without clipping. Only kerasish's time includes tokenizing. It downloads two models.

The peak is the whole process's, or the GPU's. The growth is the part of it that came after the
model was loaded, and so leaves imports out.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PRESETS = {"classifier": "sentence-transformers/all-MiniLM-L6-v2", "lora": "distilbert/distilgpt2"}
BATCH_SIZE, STEPS, WARM_UP, RANK, RATE = 8, 9, 2, 4, 5e-5
WORDS = ["the", "a", "film", "story", "was", "is", "very", "not", "good", "slow", "and", "but"]


def samples() -> tuple[list[str], list[int]]:
    rng, count = np.random.default_rng(0), BATCH_SIZE * STEPS
    texts = [" ".join(rng.choice(WORDS, length)) for length in rng.integers(12, 33, count)]
    return texts, rng.integers(0, 2, count).tolist()


def run_kerasish(job: str, ends: list[float], loaded: list[float]) -> None:
    from kerasish import callbacks, hub, optimizers

    texts, labels = samples()
    if job == "lora":
        model, labels = hub.CausalLM.from_preset(PRESETS[job]), None
        model.enable_lora(RANK)
    else:
        model = hub.TextClassifier.from_preset(PRESETS[job], num_classes=2)
    model.compile(optimizers.Adam(RATE))
    clock = callbacks.LambdaCallback(on_train_batch_end=lambda *_: ends.append(time.perf_counter()))
    loaded.append(memory()[0])
    model.fit(texts, labels, BATCH_SIZE, shuffle=False, callbacks=[clock], verbose=0)


def run_trainer(job: str, ends: list[float], loaded: list[float]) -> None:
    import transformers

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            ends.append(time.perf_counter())

    (texts, labels), preset = samples(), PRESETS[job]
    tokenizer = transformers.AutoTokenizer.from_pretrained(preset)
    rows = [dict(tokenizer(text)) for text in texts]
    if job == "lora":
        import peft

        tokenizer.pad_token = tokenizer.eos_token
        model = transformers.AutoModelForCausalLM.from_pretrained(preset)
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=RANK))
        collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    else:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(preset)
        rows = [row | {"labels": label} for row, label in zip(rows, labels, strict=True)]
        collator = transformers.DataCollatorWithPadding(tokenizer)
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder, per_device_train_batch_size=BATCH_SIZE, num_train_epochs=1, learning_rate=RATE,
            max_grad_norm=0, train_sampling_strategy="sequential", save_strategy="no",
            report_to="none", disable_tqdm=True,
        )  # fmt: skip
        trainer = transformers.Trainer(model, settings, collator, rows, callbacks=[Clock()])
        loaded.append(memory()[0])
        trainer.train()


def memory() -> list[float]:
    """Now and at the peak, in MB."""
    import torch

    if torch.cuda.is_available():
        return [torch.cuda.memory_allocated() / 2**20, torch.cuda.max_memory_allocated() / 2**20]
    status = Path("/proc/self/status").read_text()
    return [int(status.split(key)[1].split()[0]) / 1024 for key in ("VmRSS:", "VmHWM:")]


def measure_here(side: str, job: str) -> None:
    ends, loaded = [], []
    {"kerasish": run_kerasish, "trainer": run_trainer}[side](job, ends, loaded)
    steps, peak = 1000 * np.diff(ends[WARM_UP - 1 :]), memory()[1]
    print(json.dumps({"step, ms": [*steps], "peak, MB": [peak], "growth, MB": [peak - loaded[0]]}))


def measure(side: str, job: str) -> dict[str, list[float]]:
    done = subprocess.run([sys.executable, __file__, "--side", side, job], capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    return json.loads(done.stdout.splitlines()[-1])


def main(jobs: list[str]) -> None:
    print("| Job | Measure | kerasish | Trainer | Ratio |\n|---|---|---|---|---|")
    for job in jobs:
        ours, theirs = measure("kerasish", job), measure("trainer", job)
        for name in ours:
            ratio = np.median(np.divide(ours[name], theirs[name]))  # Each batch against itself.
            values = f"{np.median(ours[name]):.0f} | {np.median(theirs[name]):.0f}"
            print(f"| {job} | {name} | {values} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--side"]:
        measure_here(*sys.argv[2:])
    else:
        main(sys.argv[1:] or list(PRESETS))
