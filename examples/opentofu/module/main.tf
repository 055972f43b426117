# terraform_data takes the place of a real database, so that this needs no provider or account.

variable "port" {
  type = number
}

# testrig sets this to TESTRIG_ID. Use it in names and tags.
variable "testrig_id" {
  type = string
}

resource "terraform_data" "database" {
  input = { host = "db-${var.testrig_id}", port = var.port }
}

output "address" {
  value = terraform_data.database.output
}

output "password" {
  value     = "pw-${sha1(terraform_data.database.id)}"
  sensitive = true
}
