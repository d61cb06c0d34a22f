"""Knowledge distillation: a backbone learns the features of a pretrained teacher."""
