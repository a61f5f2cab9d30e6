"""GPT-2, BERT and the BiLSTM, with their tokenizers and checkpoints."""
