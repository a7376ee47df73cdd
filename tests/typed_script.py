"""A user's script for type checkers. Each line marked `# wrong` must be flagged, and no other."""

from typing import Any

import numpy as np

import kerasish
import kerasish.tensorflow as tf
from kerasish import Input, Model, Sequential, callbacks, layers, ops, optimizers
from kerasish import backend as K
from kerasish.models import load_model
from kerasish.tensorflow.keras import losses


@kerasish.saving.register_keras_serializable()
class Block(layers.Layer):
    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dense = layers.Dense(units, activation=ops.relu, name="inner")

    def build(self, input_shape: Any) -> None:
        self.scale = self.add_weight(shape=(input_shape[-1],), initializer="ones")

    def call(self, x: Any, training: bool = False) -> Any:
        return self.dense(ops.tanh(x * self.scale))


class Net(Model):
    def __init__(self) -> None:
        super().__init__(name="net")
        self.block = Block(4)

    def call(self, inputs: Any) -> Any:
        return self.block(inputs)

    def train_step(self, data: Any) -> dict[str, Any]:
        x, y = data
        with kerasish.GradientTape() as tape:
            loss = self.compute_loss(y=y, y_pred=self(x, training=True))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


class Stopper(callbacks.Callback):
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.stop_training = epoch > 1


def right(x: np.ndarray, y: np.ndarray, rows: tf.data.Dataset) -> None:
    model = Sequential([Input((28, 28, 1)), layers.RandomFlip("horizontal", seed=1)], name="cnn")
    model.add(layers.Conv2D(8, (3, 3), padding="same", input_shape=(28, 28, 1)))
    model.add(layers.MaxPooling2D(2, name="pool"))
    model.add(layers.Bidirectional(layers.LSTM(4, return_sequences=True, dtype="float32")))
    model.add(layers.Embedding(10, 4, input_length=5, trainable=False))
    rate = optimizers.schedules.CosineDecay(0.1, 100)
    loss = losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizers.Adam(rate, weight_decay=0.1, clipnorm=1), loss, metrics=["accuracy"])
    stop = kerasish.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    history = model.fit(x, y, epochs=3, validation_split=0.1, callbacks=[stop, Stopper()])
    print(history.history["loss"][-1], model.predict(x).argmax(-1), K.mean(x), K.epsilon())
    model.summary()
    model.save("model.keras")
    load_model("model.keras").evaluate(rows.batch(8).prefetch(tf.data.AUTOTUNE))
    inputs = kerasish.Input((224, 224, 3))
    base = kerasish.applications.ResNet50(include_top=False, weights=None)
    base.trainable = False
    Model(inputs, ops.add(base(inputs), ops.image.resize(inputs, (7, 7)))).get_layer(index=0)
    tf.reduce_mean(tf.nn.relu(tf.cast(x, tf.float32)), axis=0, name="mean")
    tf.keras.layers.Dense(3)(tf.random.normal((2, 2), dtype=tf.float32))
    tf.io.gfile.exists("model.keras")


def wrong(x: np.ndarray, model: Model) -> None:
    layers.Dense("8")  # wrong
    layers.Dense()  # wrong
    layers.Dense(8, activaton="relu")  # wrong
    layers.Dense(8, name=3)  # wrong
    layers.Dence(8)  # wrong
    kerasish.layers.LSTM(8, return_sequence=True)  # wrong
    layers.RandomFlip(sed=1)  # wrong
    Block(units="4")  # wrong
    Sequential([], nmae="net")  # wrong
    optimizers.Adam(learning_rat=0.1)  # wrong
    kerasish.optimizers.SGD(momentum="high")  # wrong
    kerasish.optimisers.Adam()  # wrong
    callbacks.EarlyStopping(patients=2)  # wrong
    model.compile(optimiser="adam")  # wrong
    model.fit(x, epoch=3)  # wrong
    model.fit(x, epochs="3")  # wrong
    ops.sum(x, dim=0)  # wrong
    ops.sin(x, x)  # wrong
    ops.fft(y=x)  # wrong
    kerasish.applications.ResNet50(top=False)  # wrong
    tf.reduce_mean(x, dim=0)  # wrong
    tf.nn.rellu(x)  # wrong
    tf.keras.layers.Dense(8, activaton="relu")  # wrong
