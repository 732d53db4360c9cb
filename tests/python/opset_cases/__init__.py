"""Small models for each rule of opset conversion. ONNX Runtime says what they compute."""

from . import arithmetic, control_flow, images, layers, movement
from .case import Case

CASES: list[Case] = [
    case for family in (arithmetic, control_flow, images, layers, movement) for case in family.CASES
]

# The runtime cannot run these, so their expected outputs judge. A sample; bench/opsets has all.
OPERATOR_TESTS = [
    "node/test_basic_deform_conv_with_padding",
    "node/test_bitcast_uint32_to_int32",
    "node/test_causal_conv_with_state_with_bias_and_past_state",
    "node/test_cumprod_1d_reverse_exclusive",
    "node/test_dft_irfft",
    "node/test_gru_batchwise",
    "node/test_linear_attention_gated_delta",
    "node/test_lstm_batchwise",
    "node/test_range_float16_type_positive_delta",
    "node/test_tensorscatter_circular",
    "node/test_attention_4d_diff_heads_mask4d_padded_kv",
    "pytorch-converted/test_BatchNorm2d_eval",
    "pytorch-converted/test_PReLU_2d_multiparam",
    "pytorch-operator/test_operator_add_size1_right_broadcast",
]
