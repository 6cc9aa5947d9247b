# Sums of products wrap in int32, which is a ring. With narrower operands, their sum could wrap.

rules:
  factor-left:
    inputs:
      x: {shape: "[$rows..., $k]"}
      a: {shape: "[$k, $n]", dtype: int32}
      b: {shape: "[$k, $n]", dtype: int32}
    match: cd:add(cd:matmul($x, $a), cd:matmul($x, $b))
    result: cd:matmul($x, cd:add($a, $b))

  factor-right:
    inputs:
      a: {shape: "[$rows..., $k]", dtype: int32}
      b: {shape: "[$rows..., $k]", dtype: int32}
      w: {shape: "[$k, $n]"}
    match: cd:add(cd:matmul($a, $w), cd:matmul($b, $w))
    result: cd:matmul(cd:add($a, $b), $w)

  transpose-twice:
    inputs:
      x: {shape: "[$rows, $cols]"}
    match: cd:transpose(cd:transpose($x, axes=[1, 0]), axes=[1, 0])
    result: $x
