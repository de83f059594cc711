from hf_ranks import WRAPPERS


def test_ddp_and_fsdp_train_as_without_the_patch(run_python, tmp_path):
    run_python(
        f"import hf_ranks; hf_ranks.main({str(tmp_path)!r})", GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES=""
    )
    for name in WRAPPERS:
        assert len(list(tmp_path.glob(f"{name}.*"))) == 2
