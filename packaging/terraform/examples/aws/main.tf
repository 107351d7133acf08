# A bastion and two workers on AWS, in a network that you have. NOT RUN against a cloud.
# That network must let you reach the bastion on port 22, and the nodes reach each other on 22 and 7443.

terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.10"
    }
  }
}

variable "create" {
  description = "Set it for the first apply."
  type        = bool
  default     = false
}

variable "ssh_key" {
  description = "The admin's public key."
  type        = string
}

locals {
  roles = { bastion1 = ["bastion"], worker1 = ["worker"], worker2 = ["worker"] }
}

module "muster" {
  source = "../.."
  create = var.create

  inventory = {
    version    = 1
    cluster    = "example"
    cloud      = "aws"
    controller = { addresses = ["bastion1"] }
    admin      = { user = "ops", ssh_keys = [var.ssh_key] }
    roles      = { bastion = {}, worker = { packages = { rsync = "present" } } }
    nodes = {
      for name, roles in local.roles : name => {
        roles     = roles
        ip        = aws_network_interface.node[name].private_ip
        public_ip = name == "bastion1" ? aws_eip.bastion.public_ip : ""
      }
    }
  }
}

module "machines" {
  source  = "../../machines"
  command = module.muster.command
  ids     = { for name, machine in aws_instance.node : name => machine.id }

  # A destroy resets each node through the bastion, which must keep its address until then.
  depends_on = [aws_eip_association.bastion]
}

output "known_hosts" {
  value = module.muster.known_hosts
}

output "bastions" {
  value = module.muster.bastions
}
