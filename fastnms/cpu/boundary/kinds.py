"""What `RawArray.kind` may be: a dtype that kernels read, or one of two other things."""

from fastnms.cpu.interpreter import kind_of

unreadable, absent = 0, 1  # an object that is no suitable array; None
int8, uint8, int32, int64, uint64 = map(kind_of, ["i1", "u1", "i4", "i8", "u8"])
float16, float32, float64 = map(kind_of, ["f2", "f4", "f8"])
