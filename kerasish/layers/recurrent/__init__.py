"""Recurrent layers and their cells."""

from kerasish.layers.recurrent.bidirectional import Bidirectional
from kerasish.layers.recurrent.cells import GRUCell, LSTMCell, SimpleRNNCell
from kerasish.layers.recurrent.convolutional import ConvLSTM1D, ConvLSTM2D, ConvLSTM3D
from kerasish.layers.recurrent.rnn import RNN
from kerasish.layers.recurrent.stacking import StackedRNNCells
from kerasish.layers.recurrent.standard import GRU, LSTM, SimpleRNN

CuDNNGRU, CuDNNLSTM = GRU, LSTM  # Keras 2's names.

__all__ = [
    "GRU", "LSTM", "RNN", "Bidirectional", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D", "CuDNNGRU",
    "CuDNNLSTM", "GRUCell", "LSTMCell", "SimpleRNN", "SimpleRNNCell", "StackedRNNCells",
]  # fmt: skip
