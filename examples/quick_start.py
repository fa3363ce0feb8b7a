"""Fill a paged cache, and decode one token for each of two requests."""

import torch

import ridgeline

cache = torch.zeros(8, 64, 1, 576, dtype=torch.bfloat16, device="cuda")  # [pages, page_size, kv_heads, 512 + 64]
page_table = torch.arange(8, dtype=torch.int32, device="cuda").view(2, 4)
lengths = torch.tensor([200, 37], dtype=torch.int32, device="cuda")
slots = torch.cat([torch.arange(200), 256 + torch.arange(37)]).cuda()
ridgeline.mla_append(cache, slots, torch.randn(237, 576, dtype=torch.bfloat16, device="cuda"))

q = torch.randn(2, 1, 16, 576, dtype=torch.bfloat16, device="cuda")  # [batch, q_len, heads, 512 + 64]
out = ridgeline.mla_decode(q, cache, page_table, lengths, softmax_scale=0.1352)  # DeepSeek V3's scale
print(out.shape)
