# The built-in kernels whose arguments fit a template. Their classes give their values.

cd:add:
  index: "[$shape...]"
  inputs:
    x: &broadcast {shape: "[$shape...]", broadcast: true}
    y: *broadcast
  outputs: {result: }

cd:select:
  index: "[$shape...]"
  constraints:
    flag: {enum: [int8, uint8, int16, int32]}
  inputs:
    condition: {shape: "[$shape...]", dtype: $flag, broadcast: true}
    x: *broadcast
    y: *broadcast
  outputs: {result: }

cd:bias:
  index: "[$rows..., $last...]"
  ranks:
    last: min(1, $x.size)
  inputs:
    x: {shape: "[$rows..., $last...]"}
    bias: {shape: "[$last...]"}
  outputs: {result: }

cd:fine_bias:
  index: "[$rows..., $last...]"
  ranks:
    last: min(1, $x.size)
  inputs:
    x: {shape: "[$rows..., $last...]", dtype: int32}
    bias: {shape: "[$last...]", dtype: int32}
  outputs:
    result: {dtype: int32}

cd:relu: &unary
  index: "[$shape...]"
  inputs:
    x: {shape: "[$shape...]"}
  outputs: {result: }

cd:clamp: *unary

cd:unary: *unary

cd:lookup:
  index: "[$shape...]"
  constraints:
    byte: {enum: [int8, uint8]}
  inputs:
    x: {shape: "[$shape...]", dtype: $byte}
    table: {shape: "[256]"}
  outputs: {result: }

cd:interpolate:
  index: "[$shape...]"
  inputs:
    x: {shape: "[$shape...]", dtype: int16}
    table: {shape: "[513]", dtype: int16}
  outputs:
    result: {dtype: int16}

cd:softmax: &rows
  index: "[$rows..., $n]"
  inputs:
    x: {shape: "[$rows..., $n]", dtype: float32, ipf: "[..., 0] :> [..., $n]"}
  outputs:
    result: {dtype: float32}

cd:normalize: *rows

cd:fixed_softmax:
  index: "[$rows..., $n]"
  inputs:
    x: {shape: "[$rows..., $n]", dtype: int8, ipf: "[..., 0] :> [..., $n]"}
    powers: {shape: "[256]", dtype: int32}
  outputs:
    result: {dtype: int8}

cd:table_softmax:
  index: "[$rows..., $n]"
  constraints:
    short: &short {enum: [int8, uint8, int16]}
  inputs:
    x: &row {shape: "[$rows..., $n]", dtype: $short, ipf: "[..., 0] :> [..., $n]"}
    powers: {shape: "[$entries]", dtype: int16}
  outputs:
    result: {dtype: int32}

cd:fixed_normalize:
  index: "[$rows..., $n]"
  constraints: {short: *short}
  inputs:
    x: *row
    epsilon: {shape: "[$parts...]", dtype: int32}
  outputs:
    result: {dtype: int32}
