"""Fine-tunes MiniLM to tell spam: python examples/pretrained_text.py SMSSpamCollection

The data is that of spam.py. Each line has "ham" or "spam", a tab, and the message.
"""

import sys
from pathlib import Path

from kerasish import hub, utils

utils.set_random_seed(0)
rows = [line.split("\t", 1) for line in Path(sys.argv[1]).read_text("utf-8").splitlines()[:600]]
texts, labels = [text for _, text in rows], [int(label == "spam") for label, _ in rows]

model = hub.TextClassifier.from_preset("sentence-transformers/all-MiniLM-L6-v2", num_classes=2)
history = model.fit(texts, labels, batch_size=8, validation_split=0.2)
print(model.predict(["WIN a free prize! Text YES to 80888 now", "See you at lunch?"]).argmax(-1))
model.save_to_preset("spam_classifier")
