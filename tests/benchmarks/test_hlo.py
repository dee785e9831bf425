import hlo
import pytest

PROGRAM = """
%body (a: (s32[])) -> (s32[]) {
  %a = (s32[]) parameter(0)
  %one = s32[] fusion(%a), kind=kLoop, calls=%fused
  ROOT %two = (f32[2]{0}, s8[0]{0}) custom-call(%one), custom_call_target="TARGET", metadata={op_name="inner"}
}

%check (b: (s32[])) -> pred[] {
  ROOT %b = pred[] fusion(), kind=kLoop, calls=%fused
}

ENTRY %main (x: s32[]) -> (s32[]) {
  %x = s32[] parameter(0)
  ROOT %loop = (s32[]) while(%x), condition=%check, body=%body, metadata={op_name="outer"}COUNT
}
"""
FIVE_TURNS = ', backend_config={"known_trip_count":{"n":"5"}}'


def inspect(target, count):
    return hlo.inspect(PROGRAM.replace("TARGET", target).replace("COUNT", count))


def test_a_loop_of_known_length_with_a_library_s_kernel_is_clean():
    assert inspect("__cublas$gemm", FIVE_TURNS) == ([], [], 10)


def test_a_callback_within_a_loop_of_unknown_length_gives_both_findings():
    assert inspect("python_callback", "")[:2] == (["python_callback at inner"], ["while at outer"])


def test_text_that_is_not_understood_does_not_pass():
    with pytest.raises(ValueError, match="No kernel"):
        hlo.inspect("ENTRY %main () -> () {\n  %x = () tuple()\n}")
