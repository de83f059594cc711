"""What the README's Python takes for granted."""

import torch
import transformers

device = "cuda" if torch.cuda.is_available() else "cpu"
sizes = {"vocab_size": 100, "hidden_size": 128, "intermediate_size": 96, "num_attention_heads": 2}
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1, **sizes)).to(device)
q, k = torch.randn(2, 1, 2, 9, 64, device=device)
cos, sin = torch.randn(2, 9, 64, device=device)
