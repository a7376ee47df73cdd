"""Teaches DistilGPT2 a text's style with LoRA: python examples/pretrained_lora.py any.txt"""

import sys
from pathlib import Path

from kerasish import hub, optimizers, utils

utils.set_random_seed(0)
lines = [line for line in Path(sys.argv[1]).read_text("utf-8").splitlines() if line][:200]

model = hub.CausalLM.from_preset("distilbert/distilgpt2", sequence_length=32, add_end_token=True)
model.enable_lora(rank=4)
model.compile(optimizers.Adam(2e-3))
model.summary()
history = model.fit(lines, batch_size=8, epochs=2, validation_split=0.1)
model.save_lora_weights("style.lora.h5")

fresh = hub.CausalLM.from_preset("distilbert/distilgpt2")
fresh.load_lora_weights("style.lora.h5")
print(fresh.generate(lines[0].split()[0], max_new_tokens=20))
