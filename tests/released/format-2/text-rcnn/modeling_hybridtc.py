import hybridtc

Model = hybridtc.architecture("text-rcnn", package="hybridtc")
Config = Model.config_class
