"""`tf.errors`. Each is the exception that kerasish raises in that case."""

from kerasish.base.errors import FileError

OpError = Exception
InvalidArgumentError = ValueError
NotFoundError = FileNotFoundError
AlreadyExistsError = FileExistsError
PermissionDeniedError = PermissionError
DataLossError = FileError
OutOfRangeError = StopIteration
UnimplementedError = NotImplementedError
ResourceExhaustedError = MemoryError
DeadlineExceededError = TimeoutError
FailedPreconditionError = InternalError = UnknownError = RuntimeError
