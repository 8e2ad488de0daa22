"""One run as different jobs would print it: 124M parameters, 524,288 tokens a step, at step 200 of 400."""

BATCH, PLAN, STEPS = 524_288, 400, range(10, 201, 10)


def train(step):
    return round(3 + 20 / (step + 3), 4)


def val(step):
    return round(train(step) + 0.1, 4)


def job(banner, each, validation=lambda step: "", steps=STEPS, end=""):
    """Validation is every 50 steps."""
    lines = (each(step) + "\n" + (validation(step) + "\n") * (step % 50 == 0) for step in steps)
    return f"{banner}\n{''.join(lines)}{end}"


def bar(done, total, more=""):
    blocks = "\u2588" * (10 * done // total)
    return f"\r{done / total:4.0%}|{blocks:10}| {done}/{total} [00:{done % 60:02}<01:10,  2.5it/s{more}]"


def trainer_dict(step, digits=4, **values):
    return str({**values, "epoch": round(step / PLAN, digits)})


TRAINER_BANNER = """***** Running training *****
  Num examples = 204,800
  Num Epochs = 1
  Total train batch size (w. parallel, distributed & accumulation) = 512
  Total optimization steps = 400
  Number of trainable parameters = 124,000,000"""
SCRIPT = """import torch
batch_size = 8  # step 100 loss 9.9
optimizer = Muon(step=5, lr=0.02)
B, N, D = x.shape
x = x.view(B, 3, 4, 5)
val_loss = 0.0
seq_len = 48 * 1024
for step in range(400):
    print(f"step:{step}/{n} val_loss:{val_loss:.4f}")
| NVIDIA-SMI 550.54   Driver Version: 550.54 |
|-----------------------+--------------------|
|  0  H100   61W / 700W |  0MiB / 81559MiB   |"""

# What each prints, and which of its size, batch and plan that includes.
JOBS = {
    "nanoGPT": (
        "size batch plan val",
        job(
            "max_iters = 5000\nbatch_size = 12\nOverriding: max_iters = 400\n"
            "tokens per iteration will be: 524,288\nnumber of parameters: 124.00M",
            lambda s: f"iter {s}: loss {train(s):.4f}, time 412.46ms, mfu -100.00%",
            lambda s: f"step {s}: train loss {train(s):.4f}, val loss {val(s):.4f}\nsaving checkpoint to out",
        ),
    ),
    "build-nanogpt": (
        "batch val",
        job(
            "total desired batch size: 524288\n=> calculated gradient accumulation steps: 32\n"
            "validation loss: 10.9499",
            lambda s: f"step {s:5d} | loss: {train(s):.6f} | lr 6.0000e-04 | norm: 0.9 | tok/sec: 59255.71",
            lambda s: (
                f"validation loss: {val(s):.4f}\nHellaSwag accuracy: 2504/10042=0.2494\n"
                "rank 0 sample 1: Hello, step 5 is a loss"
            ),
        ),
    ),
    "llm.c": (
        "size batch plan val",
        job(
            "| Parameter | Value |\n| micro batch size B | 4 |\nnum_parameters: 124000000 => bytes: "
            "248000000\nbatch_size B=64 * seq_len T=1024 * num_processes=8 and "
            "total_batch_size=524288\nval loss 11.0",
            lambda s: (
                f"step {s:4d}/400 | loss {train(s):.6f} (+nanz)| norm 1.2 (-0.31z)| lr 6.00e-04 | "
                "300.12 ms | 49.1% bf16 MFU | 178931 tok/s"
            ),
            lambda s: f"val loss {val(s):.6f}\nevaluating HellaSwag: 10/157\rHellaSwag: 2500/10042 = 0.249",
        ),
    ),
    "llm.c's file": (
        "val",
        job(
            "s:0 tel:11.0",
            lambda s: f"s:{s} trl:{train(s):.4f} lr:0.000600 norm:1.20",
            lambda s: f"s:{s} tel:{val(s):.4f}\ns:{s} eval:0.2500",
        ),
    ),
    "modded-nanogpt": (
        "plan val",
        job(
            SCRIPT + "\nstep:0/400 val_loss:10.8258 train_time:0ms step_avg:nanms",
            lambda s: f"step:{s}/400 train_time:{140 * s}ms step_avg:140.00ms",
            lambda s: f"step:{s}/400 val_loss:{val(s):.4f} train_time:{140 * s}ms step_avg:140.00ms",
            end="peak memory allocated: 30000 MiB\n",
        ),
    ),
    "nanochat": (
        "size batch plan val",
        job(
            "Parameter counts:\nlm_head                 : 25,165,824\ntotal                   : 124,000,000\n"
            "Tokens / micro-batch / rank: 32 x 2048 = 65,536\n"
            "Total batch size 524,288 => gradient accumulation steps: 1",
            lambda s: (
                f"step {s:05d}/00400 ({s / 4:.2f}%) | loss: {train(s):.6f} | lrm: 1.00 | dt: 500.0ms | "
                "tok/sec: 1,048,576 | epoch: 1 pq: 0 rg: 3 | total time: 0.93m"
            ),
            lambda s: f"Step {s:05d} | Validation bpb: {val(s):.6f}\nStep {s:05d} | CORE metric: 0.1000",
            end="Minimum validation bpb: 0.5000\n",
        ),
    ),
    "Megatron-LM": (
        "size batch plan val",
        job(
            "  encoder_seq_length ........ 99\n  global_batch_size ......... 512\n  seq_length ........ "
            "1024\n > number of parameters on (tensor, pipeline) model parallel rank (0, 0): "
            "31000000\nTotal number of parameters in billions: 0.124",
            lambda s: (
                f"3:  [2026-03-02 10:00:07] iteration {s:8d}/{400:8d} | consumed samples: {512 * s:12d} | "
                "elapsed time per iteration (ms): 802.4 | learning rate: 2.000000E-04 | global batch size: "
                f"512 | lm loss: {train(s):.6E} | load_balancing_loss: 1.000000E+00 | loss scale: 1.0 |"
            ),
            lambda s: (
                f"0: Evaluating iter 1/10\n3:  validation loss at iteration {s} | lm loss value: "
                f"{val(s):.6E} | lm loss PPL: 2.032451E+01 |"
            ),
            end="3:  validation loss at iteration 200 on test set | lm loss value: 9.000000E+00 |\n",
        ),
    ),
    "torchtitan": (
        "size batch plan val",
        job(
            "[rank0]:[titan] 2026-02-11 01:21:06,678 - root - INFO - \x1b[34mModel llama3 debug "
            "\x1b[31msize: 124,000,000 total parameters\x1b[39m\n[rank0]:[titan] - root - INFO - Trainer "
            "is initialized with local batch size 8, global batch size 256, gradient accumulation steps 1, "
            "sequence length 2048, total steps 400 (warmup 2)",
            lambda s: "\n".join(
                f"[rank{rank}]:[titan] 2026-02-11 01:21:{s % 60:02},678 - root - INFO - \x1b[31mstep: {s:2}  "
                f"\x1b[32mloss: {loss:7.4f}  \x1b[38;2;180;60;0mgrad_norm:  1.4  memory:  1.26GiB(1.59%)  "
                "tps: 1,234"
                for rank, loss in ((0, -1), (4, train(s)), (5, train(s) + 1))
            ),
            lambda s: (
                f"[rank4]:[titan] - root - INFO - \x1b[33mvalidate step: {s:2}  \x1b[32mloss: {val(s):7.4f}"
            ),
        ),
    ),
    "nanotron": (
        "size batch plan",
        job(
            "08/31/2024 14:37:31 [INFO|DP=0|PP=0|TP=0]: Total number of parameters: 124M (236.51MiB)",
            lambda s: (
                f"08/31/2024 14:37:31 [INFO|DP=0|PP=0|TP=0]: iteration: {s} / 400 | consumed_tokens: "
                f"{s * BATCH / 1e6:.3g}M | time_per_iteration_ms: 11.8 | tokens_per_sec: 43.2K | "
                f"global_batch_size: 524K | lm_loss: {train(s)} | lr: 0.0003"
            ),
        ),
    ),
    "litgpt": (
        "size batch plan val",
        job(
            "{'block_size': 2048,\n 'train': TrainArgs(global_batch_size=256, micro_batch_size=4, "
            "max_tokens=209715200, max_seq_length=None)}\nTotal parameters: 124,000,000",
            lambda s: (
                f"Epoch 1 | iter {8 * s} step {s} | loss train: {train(s):.3f}, val: "
                f"{f'{val((s - 1) // 50 * 50):.3f}' if s > 50 else 'n/a'} | iter time: 300.00 ms (step)"
            ),
            lambda s: f"Validating ...\niter {8 * s}: val loss {val(s):.4f}, val time: 1000.00 ms",
        ),
    ),
    "Hugging Face Trainer, with its bars": (
        "plan val",
        job(
            "Loading checkpoint shards:" + bar(2, 2),
            lambda s: bar(s, PLAN) + "\r      \r" + trainer_dict(s, 2, loss=train(s), learning_rate=5e-05),
            lambda s: bar(s, PLAN) + "\n" + bar(7, 7) + "\x1b[A" + trainer_dict(s, 2, eval_loss=val(s)),
            end="{'train_runtime': 80.1, 'train_loss': 5.0, 'epoch': 0.5}\n  train_loss = 5.0\n"
            + bar(200, PLAN),
        ),
    ),
    "Hugging Face Trainer, with its output in a buffer": (
        "size plan val",
        job(
            TRAINER_BANNER + "".join(bar(step, PLAN) for step in STEPS),
            lambda s: trainer_dict(s, loss=str(train(s)), grad_norm="nan"),
            lambda s: "  Num examples = 100\n" + trainer_dict(s, eval_loss=str(val(s))),
        ),
    ),
    "LLaMA-Factory": (
        "size plan",
        job(
            "trainable params: 1,000,000 || all params: 124,000,000 || trainable%: 0.8\n"
            + TRAINER_BANNER.replace("124,", "1,"),
            lambda s: "[INFO|2026-01-05 10:00:00] logging.py:143 >> " + trainer_dict(s, loss=train(s)),
        ),
    ),
    "ms-swift": (
        "plan val",
        job(
            "[INFO:swift] use_logits_to_keep: True",
            lambda s: (
                f"Train: {bar(s, PLAN)[1:]}"
                + str({"loss": str(train(s)), "epoch": "0.1", "global_step/max_steps": f"{s}/400"})
            ),
            lambda s: f"Val: {bar(3, 3)}\n{{'eval_loss': {val(s)}, 'global_step/max_steps': '{s}/400'}}",
        ),
    ),
    "steps within epochs": (
        "plan val",
        job(
            "",
            lambda s: f"Epoch [{(s - 1) // 80 + 1}/5], Step [{(s - 1) % 80 + 1}/80], Loss: {train(s)}",
            lambda s: f"[eval] step 3/20 loss 9.5\nValidation loss: {val(s)}\nNew best val loss: 1.0",
        ),
    ),
    "a bar for each epoch": (
        "",
        job("", lambda s: f"Epoch {(s - 1) // 80}: {bar((s - 1) % 80 + 1, 80, f', loss={train(s)}')[1:]}"),
    ),
    "a heading above the metrics": (
        "batch plan val",
        job(
            "",
            lambda s: (
                f"[step={s}/400,epoch=0]\n    train/CrossEntropyLoss={train(s)}\n    train/ZLoss=0.1\n"
                f"    throughput/total_tokens={s * BATCH:,}\n    throughput/device/tokens_per_second=9,000"
            ),
            lambda s: f"    eval/c4/CrossEntropyLoss={val(s)}",
        ),
    ),
    "a bare step": (
        "val",
        job(
            "",
            lambda s: f"{s} | loss {train(s)} | lr 5.000000e-04 | 100.00ms",
            lambda s: f"step {s}: train loss {train(s)}, val loss {val(s)}",
        ),
    ),
    "a labelled bar": (
        "size plan",
        job(
            "The model has 124,000,000 parameters",
            lambda s: f"Steps: {bar(s, PLAN, f', train_loss_step={train(s)}, train_loss_epoch=4.5')[1:]}",
        ),
    ),
    "numbers before their words": (
        "batch",
        job(
            "", lambda s: f"I0704 train.py:303] {s} steps | loss {train(s)} | {s * BATCH / 1e6:.2f} M tokens"
        ),
    ),
    "a step in brackets": ("", job("", lambda s: f"22:15:42 INFO [{s}] | batch 32 | loss {train(s)}")),
    "batches within epochs": (
        "val",
        job(
            "",
            lambda s: (
                f"| epoch {(s - 1) // 50 + 1} | {(s - 1) % 50 + 1:5}/   50 batches | ms/batch 15 | loss "
                f"{train(s)}"
            ),
            lambda s: f"| end of epoch {s // 50} | time: 30.10s | valid loss {val(s)} | valid ppl 25.00",
        ),
    ),
    "tokens and no steps": (
        "batch",
        job("", lambda s: f"12:00:01 INFO tokens_seen={s * BATCH} loss=tensor({train(s)}, device='cuda:0')"),
    ),
    "records among other lines": (
        "",
        job(
            '{"seed": 1}\nstarting', lambda s: f'{{"step": {s}, "train/loss": {train(s)}, "aux_loss": 0.01}}'
        ),
    ),
}
